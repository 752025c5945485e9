"""Widening carries a model to an env with more observations, on which it at first acts the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sf_brax.config.learning import ModelSettings
from sf_brax.envs.groups import PRIVILEGED, STATE
from sf_brax.envs.shape import EnvShape, Observed
from sf_brax.errors import UsageError
from sf_brax.nn.layers.layer import Shapes
from sf_brax.nn.layout import OBS_STATISTICS, Layout

if TYPE_CHECKING:
    from torch import Tensor

    from sf_brax.nn.model import Model
    from sf_brax.nn.ranks import Ranks

Side = list[tuple[Observed, int]]  # entries, each with its first row


def recorded_shape(own: Mapping[str, Any]) -> EnvShape:
    """Returns a stored env's shape. One without entries had Playground's two groups, or one."""
    sizes = EnvShape(state_fields=(), **own["sizes"])
    usual = [(STATE, "", sizes.actor_obs_size), (PRIVILEGED, "", sizes.privileged_size)]
    entries = tuple(Observed(*entry) for entry in own.get("observed") or usual if entry[2])
    return EnvShape(state_fields=(), observed=entries, **own["sizes"])


def sides(shape: EnvShape) -> tuple[Side, Side]:
    both: tuple[Side, Side] = ([], [])
    row = 0
    for entry in shape.observed:
        both[row >= shape.actor_obs_size].append((entry, row))
        row += entry.size
    return both[0], both[1] or both[0]


def _moves(old: Side, new: Side, reader: str) -> dict[int, int]:
    """Maps each old row to its new one. A named entry may have changed its group."""
    moves: dict[int, int] = {}
    for entry, first in old:
        same = [x for x in new if x[0][:2] == entry[:2]]
        same = same or [x for x in new if entry.name and x[0].name == entry.name]
        if not same or same[0][0].size != entry.size:
            now = f"has {same[0][0].size} numbers" if same else "is missing"
            raise UsageError(
                f"--init_from: the {reader} read {str(entry)!r}, of {entry.size} numbers, which "
                f"{now} here. It would read {', '.join(str(x) for x, _ in new)}. Observations can "
                "only be added, as new groups or as new entries of a dictionary."
            )
        moves |= {first + k: same[0][1] + k for k in range(entry.size)}
    return moves


class Widening:
    def __init__(self, model: ModelSettings, old: EnvShape, new: EnvShape) -> None:
        self._old, self._new = Layout.of(model, old), Layout.of(model, new)
        readers = zip(sides(old), sides(new), ("actor", "critic"), strict=True)
        self._moves = [_moves(*side) for side in readers]
        known = {row for moves in self._moves for row in moves.values()}
        self.new_rows = [row for row in range(new.obs_size) if row not in known]

    @classmethod
    def of(cls, model: ModelSettings, own: Mapping[str, Any], new: EnvShape) -> Widening | None:
        """Returns `None` if the model must fit as it is. `own` is our part of a checkpoint."""
        if model.custom_encoder or "sizes" not in own or not new.observed:
            return None
        old = recorded_shape(own)
        is_same = (old.obs_size, old.privileged_size) == (new.obs_size, new.privileged_size)
        if is_same or (old.action_size, tuple(old.choices)) != (new.action_size, new.choices):
            return None
        if model.towers(old.privileged_size) != model.towers(new.privileged_size):
            return None
        return cls(model, old, new)

    def old_shapes(self) -> Shapes:
        return self._old.shapes()

    def _first_weights(self) -> list[str]:
        """Returns the weights with a column for each observation that their tower reads."""
        new, more = self._new, bool(self._new.privileged_size)
        sizes = new.obs_size + 1 + more, new.action_size, new.privileged_size + more
        wider = Layout(new.model, *sizes, new.choices).shapes()
        return [k for k, size in new.shapes().items() if len(size) == 2 and size != wider[k]]

    def widened(self, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        result, shapes = dict(saved), self._new.shapes()
        for name in self._first_weights():
            side = -1 if name.startswith("critic_") else 0
            old, new = (layout.towers[side].rows.start for layout in (self._old, self._new))
            result[name] = saved[name].new_zeros(shapes[name])
            for source, target in self._moves[side].items():
                result[name][:, target - new] = saved[name][:, source - old]
        for statistic, start in (("running_mean", 0), ("running_var", 1)):
            if (name := OBS_STATISTICS + statistic) in saved:
                result[name] = saved[name].new_full(shapes[name], start)
                for moves in self._moves:
                    result[name][list(moves.values())] = saved[name][list(moves)]
        return result

    def measure(self, model: Model, obs: Tensor, ranks: Ranks) -> None:
        """Takes the new rows' statistics from a batch: the old count would hold them still."""
        settings, statistics = model.layout.model, model.obs_statistics
        seen = (obs[:, self.new_rows].double() - settings.obs_subtract_mean) / settings.obs_scale
        mean, var = seen.mean((0, 2)), seen.var((0, 2))
        ranks.follow_first(mean, var)
        # An input that has not varied yet may do so later, and must not be blown up then.
        statistics.mean[self.new_rows], statistics.var[self.new_rows] = mean, var.where(var > 0, 1)
        if model.symmetry:
            statistics.mean[:], statistics.var[:] = model.symmetry.moments(
                statistics.mean, statistics.var
            )
