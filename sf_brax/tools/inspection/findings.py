"""Findings say what is wrong with a run. Each check is a pure function of what was read."""

from collections.abc import Iterator

import numpy as np

from sf_brax.tools.inspection import trainers
from sf_brax.tools.inspection.behaviour import Evidence, Finding, behaviour, is_evidence
from sf_brax.tools.inspection.bottleneck import bottleneck
from sf_brax.tools.inspection.collapse import collapse
from sf_brax.tools.inspection.curricula import settled_reward
from sf_brax.tools.inspection.events import Series
from sf_brax.tools.inspection.run import Run
from sf_brax.tools.inspection.statistics import tail, tail_mean, windows
from sf_brax.tools.inspection.wording import counted, number, some

_LEAST_POINTS = 10  # for a trend
_NOISE_WIDTHS = 4.0  # standard deviations within which a change is noise
_FIRST_LEVEL_SLACK = 1.25  # the first level is not smoothed, and so is noisier
_PLATEAU_GAIN, _PLATEAU_SHARE = 0.05, 0.4  # of all that was gained, and of the run
_RECENT = 0.8  # a best from this share of the run on is a new one
_FALL, _LEAST_FALL = 0.3, 0.05  # of the reward's range, and of the reward itself
_OVERFIT, _STARVED = 2.0, 0.1
_RSL_RL_LOWEST_RATE = 1e-5
_COUNTERS = {
    "train/diverged_agents": "Agents reset because their physics blew up",
    "train/non_finite_gradients": "SGD steps skipped because their gradient was not finite",
}


def _sets_new_bests(run: Run, curve: Series) -> bool:
    """Tell whether the highest reward, or the best checkpoint, is a recent one."""
    steps = [curve.steps[curve.values.argmax()], *([run.best.step] if run.best else [])]
    return bool(max(steps) >= _RECENT * curve.steps[-1])


def _reward(run: Run) -> Iterator[Finding]:
    curve, unit = settled_reward(run), run.trainer.step
    if not curve or len(curve) < _LEAST_POINTS or curve.steps[0] == curve.steps[-1]:
        if run.events.series:
            yield Finding("no_trend", "There are too few rewards to judge their trend.", False)
        return
    parts = windows(curve, 20)
    levels = np.array([part.values.mean() for part in parts])
    # Second differences cancel a trend. Their median is 1.65 deviations of a level's noise.
    noise = _NOISE_WIDTHS * np.median(np.abs(np.diff(levels, 2))) / 1.65
    smooth = np.convolve(levels, np.ones(3) / 3, "valid")
    top, end, gain = smooth.max(), smooth[-1], smooth.max() - levels[0]
    if top - end > max(_FALL * (top - levels.min()), _LEAST_FALL * abs(top), noise):
        peak = parts[int(smooth.argmax()) + 1].steps[0]
        yield Finding(
            "reward_fell",
            f"The reward fell from about {number(top)}, near {unit} {peak:,}, to {number(end)}. "
            "Use an earlier checkpoint, and try a lower learning rate.",
        )
    elif gain <= _FIRST_LEVEL_SLACK * noise + 1e-6 * abs(top):
        yield Finding(
            "plateau",
            f"The reward has been on a plateau from the start, at about {number(end)}: it has not "
            "risen by more than its noise.",
        )
    else:
        arrival = int(np.argmax(smooth >= top - max(_PLATEAU_GAIN * gain, noise / 2))) + 1
        since = parts[arrival].steps[0]
        share = (curve.steps[-1] - since) / (curve.steps[-1] - curve.steps[0])
        flat = np.array_split(levels[arrival:], 2)
        is_creeping = len(flat[1]) > 1 and flat[1].mean() - flat[0].mean() > noise / 2
        is_improving = _sets_new_bests(run, curve)
        if share >= _PLATEAU_SHARE and not (is_improving and is_creeping):
            outlook = "" if is_improving else " More of the same training is unlikely to raise it."
            yield Finding(
                "plateau",
                f"The reward has been on a plateau at about {number(levels[arrival:].mean())} "
                f"since {unit} {since:,}, the last {share:.0%} of the run.{outlook}",
            )


def _learning_rate(run: Run) -> Iterator[Finding]:
    curve = run.curve(*run.trainer.learning_rate)
    schedule = str(run.config.get("lr_schedule", "adaptive"))
    if not curve or "adaptive" not in schedule:
        return
    is_rsl_rl = run.trainer is trainers.RSL_RL
    floor = _RSL_RL_LOWEST_RATE if is_rsl_rl else run.number("lr_adaptive_min", 1e-6)
    first = run.number("learning_rate", curve.values[0])
    highest, now = max(first, curve.values.max()), float(np.median(tail(curve).values))
    low = max(1.6 * floor, first / 100)  # the schedule moves by factors of 1.5
    if now <= low and now < highest / 5:
        since = curve.steps[np.argmax(curve.values <= low)]
        target = "desired_kl" if is_rsl_rl else "--lr_schedule_kl_threshold"
        yield Finding(
            "learning_rate_collapsed",
            f"The learning rate collapsed from {number(highest)} to {number(now)}, first at "
            f"{run.trainer.step} {since:,}, so the policy barely changes. An adaptive schedule "
            f"does this when the KL divergence stays above its target: raise {target}, or use a "
            "constant rate.",
        )


def _critic(run: Run) -> Iterator[Finding]:
    curve = run.curve("train/explained_variance")
    if curve and len(curve) >= _LEAST_POINTS and (share := tail_mean(curve) or 0) < 0.1:
        yield Finding(
            "weak_critic",
            f"The critic does not predict the returns (explained variance {share:.2f}), so the "
            "advantages are mostly noise. Check --reward_scale and --normalize_returns.",
        )


def _behaviour(run: Run) -> Iterator[Finding]:
    series = run.events.series
    frames = max((int(series[tag].steps[-1]) for tag in filter(is_evidence, series)), default=0)
    yield from behaviour(Evidence(run.config, series, run.measures, frames))


def _world_model(run: Run) -> Iterator[Finding]:
    encoded, predicted = (run.curve(f"eval/latent_variance/{x}") for x in ("encoded", "predicted"))
    if encoded and predicted and (text := collapse(encoded.values[-1], predicted.values[-1])):
        yield Finding("latents_collapsed", text)
    train, test = run.score("train/loss"), run.score("test/loss")
    if train and test and test > _OVERFIT * train:
        yield Finding(
            "overfitting",
            f"The test loss, {number(test)}, is far above the training loss, {number(train)}. "
            "Record more --steps, or train for fewer --epochs.",
        )
    if (waiting := run.score("perf/dataloader_wait_frac") or 0) > _STARVED:
        text = f"The learner waits for data {waiting:.0%} of the time. Use a faster disk."
        yield Finding("bottleneck", text, is_problem=False)


def _numbers(run: Run) -> Iterator[Finding]:
    first_bad = {
        tag: int(series.steps[bad.argmax()])
        for tag, series in run.events.series.items()
        if (bad := ~np.isfinite(series.values)).any()
    }
    if first_bad:
        tags = sorted(first_bad, key=first_bad.__getitem__)
        yield Finding(
            "non_finite",
            f"NaN or infinite values appear from {run.trainer.step} {first_bad[tags[0]]:,} on, in "
            f"{some(tags)}. Peaks, minima and means leave them out.",
        )
    for tag, text in _COUNTERS.items():
        if (curve := run.curve(tag)) and curve.values[-1] > 0:
            yield Finding("instability", f"{text}: {curve.values[-1]:,.0f}.")


def _interruptions(run: Run) -> Iterator[Finding]:
    if failure := run.history.failure:
        yield Finding("failed", f"The last start ended in a failure: {failure}")
    if restarts := run.history.restarts:
        frames = some([f"{frame:,}" for frame, _ in restarts])
        cause = f" The last cause: {restarts[-1][1]}." if restarts[-1][1] else ""
        times = counted(len(restarts), "time")
        yield Finding(
            "restarts", f"The workers were restarted {times}, from frame {frames}.{cause}"
        )
    said = []
    if (files := run.events.files) > 1:
        times = counted(files - 1, "time")
        said.append(f"Training was restarted or resumed {times}: there are {files} event files.")
    if run.events.superseded:
        points = counted(run.events.superseded, "point")
        said.append(f"The steps went back, and what was then written again replaces {points}.")
    if said:
        yield Finding("resumed", " ".join(said), is_problem=False)


def _files(run: Run) -> Iterator[Finding]:
    for sentence in run.unreadable:
        yield Finding("damaged_file", sentence)
    if cut := [found.path.name for found in run.checkpoints if found.is_cut_short]:
        yield Finding("damaged_file", f"Cut short, or still being written: {some(cut)}.")
    if not run.events.series:
        yield Finding("no_summaries", "No summaries have been written yet.", is_problem=False)


def findings(run: Run) -> list[Finding]:
    """Return a run's findings, problems first."""
    is_policy = run.trainer is not trainers.WORLD_MODEL
    own = (_learning_rate, _reward, _behaviour, _critic) if is_policy else (_world_model,)
    checks = _interruptions, _numbers, *own, _files
    found = [finding for check in checks for finding in check(run)]
    if limit := bottleneck(run):
        found.append(Finding("bottleneck", limit, is_problem=False))
    return sorted(found, key=lambda finding: not finding.is_problem)
