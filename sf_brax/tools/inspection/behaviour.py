"""These checks say that a policy does not do its task. The log and the report share them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sf_brax.config.env_settings import OWN_TIME_LIMIT
from sf_brax.envs.registry import built_in_names
from sf_brax.envs.shape import Figure
from sf_brax.runs import measures
from sf_brax.tasks import gauges
from sf_brax.tasks.kinds import KINDS, VELOCITY
from sf_brax.tools.inspection.events import Series
from sf_brax.tools.inspection.run import number_in
from sf_brax.tools.inspection.wording import number

TOO_EARLY, NOT_MEASURED = "too_early", "not_measured"
_LENGTH, _AT_CLAMP, _HELD = "len/len", "train/actions_at_clamp_max", "train/actions_held_max"
_TAGS = {_LENGTH, _AT_CLAMP, _HELD, measures.FALLS, measures.LENGTH, *gauges.TAGS}
_LEAST_FRAMES, _USUAL_PATIENCE = 1_000_000, 20_000_000
_NOW, _BEFORE = (0.9, 1.0), (0.6, 0.75)  # as shares of the frames so far
_AS_LONG_AGAIN = 3  # times what was gained between those two
_SHORT, _FOLLOWED, _MARCHING = 0.2, 0.4, 0.25
_MOSTLY_BEYOND, _MOSTLY_HELD = 0.2, 0.75


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    is_problem: bool = True
    tag: str | None = None  # the summary that shows it, if one does


def is_evidence(tag: str) -> bool:
    return tag in _TAGS or measures.is_measure(tag)


@dataclass(frozen=True)
class Evidence:
    """A policy's training so far."""

    config: Mapping[str, Any]
    series: Mapping[str, Series]
    declared: Sequence[Figure]  # the task's measures
    frames: int

    def number(self, setting: str, default: float = 0) -> float:
        return number_in(self.config, setting, default)

    def level(self, tag: str, span: tuple[float, float] = _NOW) -> float | None:
        """Return a tag's median over a span of the run, unless it has no points there."""
        if tag not in self.series:
            return None
        curve, (first, last) = self.series[tag].finite, np.multiply(span, self.frames)
        values = curve.values[(first <= curve.steps) & (curve.steps <= last)]
        return float(np.median(values)) if len(values) else None


class _Miss(NamedTuple):
    """A figure is on the wrong side of its bound."""

    kind: str
    tag: str
    bound: float
    fact: str
    advice: str


def _ends_are_failures(seen: Evidence) -> bool:
    """A user's env that declares nothing may well end its episodes at its goal."""
    env = str(seen.config.get("env"))
    is_ours = env in built_in_names() or env.partition(":")[0] in KINDS
    return is_ours or bool(seen.declared) or gauges.SPEED_ERROR in seen.series


def _short_episodes(seen: Evidence) -> Iterator[_Miss]:
    tag = measures.LENGTH if measures.LENGTH in seen.series else _LENGTH
    length, falls, limit = (
        seen.level(tag),
        seen.level(measures.FALLS),
        seen.number("episode_length"),
    )
    if length is None or not (length < _SHORT * limit < _SHORT * OWN_TIME_LIMIT):
        return
    if _ends_are_failures(seen) and (falls is None or falls > 0.5):
        ends = "" if falls is None else f", and {falls:.0%} end in a fall or another termination"
        yield _Miss(
            "short_episodes",
            tag,
            _SHORT * limit,
            f"Episodes stay very short: they last {length:.0f} of {limit:.0f} steps{ends}.",
            "If the reward per step is negative, ending early pays: weaken the penalties. "
            "Otherwise check the default pose, the PD gains and the termination conditions, and "
            "try weaker pushes. If an early end is the goal, declare a `success` measure.",
        )


def _ignored_commands(seen: Evidence) -> Iterator[_Miss]:
    axes = [("speed", gauges.SPEED_FOLLOWED, gauges.SPEED_ERROR)]
    axes += [("yaw rate", gauges.TURN_FOLLOWED, gauges.TURN_ERROR)]
    for what, tag, error in axes:
        if (share := seen.level(tag)) is not None and share < _FOLLOWED:
            yield _Miss(
                "tracking_stalled",
                tag,
                _FOLLOWED,
                f"The robot's {what} does not follow its command: it reaches {share:z.0%} of what "
                f"is asked, with a tracking error of {seen.level(error) or 0:.2f} "
                f"{gauges.UNITS[error]}.",
                "Raise the weight of the velocity tracking reward against the penalties, narrow "
                "the command ranges, or check the torque limits and the action scale.",
            )
            return


def _marching(seen: Evidence) -> Iterator[_Miss]:
    if (share := seen.level(gauges.FEET_UP) or 0) > _MARCHING:
        yield _Miss(
            "marching",
            gauges.FEET_UP,
            _MARCHING,
            f"The robot marches when told to stand: under a zero command its feet are in the air "
            f"{share:.0%} of the time.",
            "Raise the reward for standing still, give more zero commands, and let no gait or "
            "air-time reward pay under them.",
        )


def _missed_goals(seen: Evidence) -> Iterator[_Miss]:
    for measure in seen.declared:
        if (value := seen.level(tag := measures.tag_of(measure))) is None:
            continue
        if measure.at_least is not None and value < measure.at_least:
            side, bound = "at least", measure.at_least
        elif measure.at_most is not None and value > measure.at_most:
            side, bound = "at most", measure.at_most
        else:
            continue
        is_share = measures.is_success(measure.name)
        now, good = (
            f"{x:.0%}" if is_share else f"{number(x)} {measure.unit}".strip()
            for x in (value, bound)
        )
        yield _Miss(
            "task_not_done",
            tag,
            bound,
            f"The task is not done: {measure.name} is {now}, and should be {side} {good}.",
            "Watch the policy with sf_brax.enjoy, and see which reward terms it earns instead.",
        )


def _saturated_actions(seen: Evidence) -> Iterator[_Miss]:
    """An action that swings between a tanh's two bounds is bang-bang control, and no fault."""
    has_tanh = seen.config.get("tanh_actions") or seen.number("continuous_tanh_scale")
    if has_tanh and (share := seen.level(_HELD) or 0) > _MOSTLY_HELD:
        yield _Miss(
            "actions_at_clamp",
            _HELD,
            _MOSTLY_HELD,
            f"An action is saturated: it is held at one bound of its tanh in {share:.0%} of the "
            "steps, where it gets almost no gradient.",
            "Raise the action scale, move the default pose, or penalise large actions.",
        )
    is_clamped = seen.config.get("clamp_actions") and not has_tanh
    if is_clamped and (share := seen.level(_AT_CLAMP) or 0) > _MOSTLY_BEYOND:
        yield _Miss(
            "actions_at_clamp",
            _AT_CLAMP,
            _MOSTLY_BEYOND,
            f"An action is saturated: its mean is beyond its clamp in {share:.0%} of the steps, "
            "where it gets no gradient and its noise is free.",
            "--continuous_tanh_scale=1 keeps means inside.",
        )


def _is_mending(seen: Evidence, miss: _Miss) -> bool | None:
    """Tell whether, at its recent pace, a figure would reach its bound in as many frames again."""
    now, before = seen.level(miss.tag), seen.level(miss.tag, _BEFORE)
    if now is None or before is None:
        return None
    return _AS_LONG_AGAIN * (now - before) / (miss.bound - now) >= 1


def _judged(seen: Evidence, miss: _Miss) -> Finding:
    """Every run starts badly. A miss counts once the run is over, or has had time and stalled."""
    budget = seen.number("train_for_env_steps", np.inf)
    patience = 2 * seen.number("anneal_half_life") or _USUAL_PATIENCE
    is_mending = _is_mending(seen, miss)
    is_stuck = seen.frames >= patience and is_mending is False
    if seen.frames < _LEAST_FRAMES or not (is_stuck or seen.frames > budget):
        return Finding(
            TOO_EARLY, f"It is too early to judge, but so far: {miss.fact}", False, miss.tag
        )
    advice = "It is still improving, so train for longer." if is_mending else miss.advice
    return Finding(miss.kind, f"{miss.fact} {advice}", tag=miss.tag)


def behaviour(seen: Evidence) -> Iterator[Finding]:
    """A robot that keeps falling can neither follow nor stand, so only the falls are named."""
    misses = [*_short_episodes(seen)] or [*_ignored_commands(seen), *_marching(seen)]
    for miss in (*misses, *_missed_goals(seen), *_saturated_actions(seen)):
        yield _judged(seen, miss)
    is_walker = str(seen.config.get("env")).startswith(f"{VELOCITY}:")
    if is_walker and seen.series and gauges.SPEED_ERROR not in seen.series:
        text = "This run has no record of its tracking error. Measure that with sf_brax.evaluate."
        yield Finding(NOT_MEASURED, text, False)
