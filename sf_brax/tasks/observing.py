"""A task's terms become groups of observations, with noise, history and a mirror image."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config import reference
from sf_brax.errors import UsageError
from sf_brax.physics import mirror
from sf_brax.physics.mirror import Swap
from sf_brax.robots.robot import Robot
from sf_brax.tasks.misreading import FALLIBLE, misread, steps_in
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.sensing import SCAN_SHAPE
from sf_brax.tasks.task import Task

PRIVILEGED = "privileged_state"
PAST = "sensors"  # in `info`, the true values that late sensors have yet to show
Groups = dict[str, dict[str, Array]]


@contextlib.contextmanager
def blaming(kind: str, name: str) -> Iterator[None]:
    """Whatever a term does wrong becomes a `UsageError` that names it."""
    try:
        yield
    except Exception as error:
        is_tracing = type(error).__module__ == "jax.errors"
        error.args = (str(error).partition("\n")[0].rstrip("."),)
        hint = " Terms are traced: use jax.numpy, and jnp.where for `if`." * is_tracing
        raise UsageError(
            f"The {kind} {name!r} failed with {reference.described(error)}.{hint}"
        ) from error


def _value_of(kind: str, name: str, term: Callable[..., Any], moment: Moment) -> Array:
    with blaming(kind, name):
        return jnp.asarray(term(moment), jnp.float32)


def number_of(kind: str, name: str, term: Callable[..., Any], moment: Moment) -> Array:
    if (value := _value_of(kind, name, term, moment)).shape:
        raise UsageError(
            f"The {kind} {name!r} must give one number, not an array of shape {value.shape}."
        )
    return value


def _without_wheels(robot: Robot, swap: Swap) -> Swap:
    kept = [n for n, k in enumerate(robot.driven) if k not in robot.wheels]
    sources = tuple(kept.index(swap.sources[n]) for n in kept)
    return Swap(sources, tuple(swap.signs[n] for n in kept))


def _swaps(robot: Robot) -> dict[str, Swap | None]:
    rows, columns = SCAN_SHAPE
    across = Swap(tuple(reversed(range(columns))), (1,) * columns)
    return {
        "same": mirror.SCALAR,
        "negated": Swap.flipping(-1),
        "vector": mirror.VECTOR,
        "spin": mirror.SPIN,
        "command": mirror.COMMAND,
        "joints": robot.joint_swap,
        "angles": robot.joint_swap and _without_wheels(robot, robot.joint_swap),
        "feet": robot.foot_swap,
        "scan": Swap.flipping(*[1] * rows).of_each(across),
    }


class Observer:
    """The critic sees the newest of all that the actor does, without noise, and its own entries."""

    def __init__(self, task: Task, robot: Robot) -> None:
        self._robot, self._seen = robot, task.observations
        self._all = {**task.observations, **task.privileged}

    @property
    def is_symmetric(self) -> bool:
        return bool(self._robot.joint_swap) and all(x.mirror for x in self._all.values())

    def _read(self, m: Moment, true: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return what the sensors read, before their noise, and the next step's `PAST`."""
        read, past, steps = dict(true), {}, steps_in(m.settings["control.max_delay"], m)
        for name in (name for name, x in self._seen.items() if x.sensor in FALLIBLE):
            older = m.info[PAST][name] if PAST in m.info else jnp.tile(true[name], (steps, 1))
            truths = jnp.vstack([true[name], older])
            with blaming("observation", name):
                read[name], past[name] = misread(m, self._seen[name].sensor, truths), truths[:-1]
        return read, past

    def _computed(self, m: Moment, readings: dict[str, Array]) -> dict[str, Array]:
        values = dict(readings)
        for name, entry in self._all.items():
            if entry.then:
                with blaming("observation", name):
                    values[name] = jnp.ravel(entry.then(m, readings[name]))
        return values

    def observe(self, moment: Moment, key: Array, before: Groups | None) -> tuple[Groups, Any]:
        """Return the groups and `PAST`. At first, the history is the first reading over again."""
        true = {
            k: _value_of("observation", k, x.term, moment).ravel() for k, x in self._all.items()
        }
        read, past = self._read(moment, true)
        read, true = self._computed(moment, read), self._computed(moment, true)
        sizes = [len(true[name]) * bool(x.noise) for name, x in self._seen.items()]
        draws = moment.settings["noise.level"] * jax.random.uniform(key, (sum(sizes),), minval=-1)
        noises = dict(zip(self._seen, jnp.split(draws, np.cumsum(sizes)[:-1]), strict=True))
        groups: Groups = {PRIVILEGED: true}
        for name, entry in self._seen.items():
            value, length = read[name], moment.settings["history"] if entry.history else 1
            if entry.noise:
                value += moment.settings.get(f"noise.{name}", entry.noise) * noises[name]
            older = before[entry.group][name] if before else jnp.tile(value, length)
            groups.setdefault(entry.group, {})[name] = jnp.append(value, older[: -len(value)])
        return groups, past

    def mirrored(self, groups: Groups) -> Groups:
        swaps = _swaps(self._robot)

        def image(name: str, value: Array) -> Any:
            """This is NumPy's work, as JAX would compile each operation for each shape."""
            if not (swap := swaps.get(str(self._all[name].mirror))):
                raise ValueError(f"the observation {name!r} has no known `mirror`")
            return swap(np.asarray(value).reshape(-1, len(swap.signs))).ravel()

        return {
            k: {name: image(name, x) for name, x in group.items()} for k, group in groups.items()
        }
