"""The report on one run."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

from sf_brax.errors import UsageError
from sf_brax.tools.inspection.behaviour import NOT_MEASURED, TOO_EARLY, Finding
from sf_brax.tools.inspection.charts import run_charts
from sf_brax.tools.inspection.checkpoints import Checkpoint
from sf_brax.tools.inspection.document import Block, Bullets, Heading, Table
from sf_brax.tools.inspection.findings import findings
from sf_brax.tools.inspection.locate import last_written
from sf_brax.tools.inspection.report import Report
from sf_brax.tools.inspection.run import Run, load_run, policies
from sf_brax.tools.inspection.statistics import Point, Summary, summarise
from sf_brax.tools.inspection.tags import Selection, TagRequest
from sf_brax.tools.inspection.wording import counted, number, size, some

_TERM = re.compile(r"env/reward[/_].+|Episode(/rew_|_Reward/|/reward/).+")
_COLUMNS = ("tag", "start", "end", "peak", "min", "tail-mean(10%)", "n")


def _about(run: Run, written: datetime) -> Bullets:
    known = {name: run.config.get(name) for name in ("env", "seed")}
    settings = [f"{name} {value}" for name, value in known.items() if value is not None]
    progress = counted(run.last_step, run.trainer.step)
    if target := run.number("train_for_env_steps", 0):
        progress += f" of {target:,.0f}" if run.last_step <= target else ", finished"
    return Bullets(
        [
            f"Path: {run.path}",
            f"Trainer: {', '.join([run.trainer.name, *settings])}",
            f"Progress: {progress}, last written {written:%Y-%m-%d %H:%M:%S}",
        ]
    )


def _checkpoint_data(run: Run) -> dict[str, Any]:
    return {
        "count": len(run.checkpoints),
        "bytes": sum(checkpoint.bytes for checkpoint in run.checkpoints),
        "steps": sorted({checkpoint.step for checkpoint in run.checkpoints}),
        "latest": run.checkpoints[-1] if run.checkpoints else None,
        "best": run.best,
    }


def _checkpoints(run: Run, data: dict[str, Any]) -> Block:
    def described(checkpoint: Checkpoint | None) -> str:
        if not checkpoint:
            return "none"
        facts = [f"{run.trainer.step} {checkpoint.step:,}", size(checkpoint.bytes)]
        if checkpoint.metric:
            facts.append(f"{checkpoint.metric} {number(checkpoint.score)}")
        return f"{checkpoint.path.relative_to(run.path)} ({', '.join(facts)})"

    if not run.checkpoints:
        return "There are no checkpoints."
    steps = [f"{step:,}" for step in data["steps"]]
    return Bullets(
        [
            f"Count: {data['count']:,}",
            f"Latest: {described(data['latest'])}",
            f"Best: {described(data['best'])}",
            f"Size: {size(data['bytes'])} in all",
            f"Steps: {'; '.join(steps if len(steps) <= 6 else [*steps[:3], '...', *steps[-2:]])}",
        ]
    )


def _row(tag: str, summary: Summary) -> list[str]:
    def at(point: Point | None) -> str:
        return f"{number(point.value)} @ {point.step:,}" if point else "-"

    points = summary.start, summary.end, summary.peak, summary.min
    return [tag, *map(at, points), number(summary.tail_mean), f"{summary.n:,}"]


def _scalars(summaries: dict[str, Summary], selection: Selection) -> list[Block]:
    blocks: list[Block] = [Heading("Scalars")] if selection.available else []
    if summaries:
        blocks.append(Table(_COLUMNS, [_row(*item) for item in summaries.items()]))
    return [*blocks, *selection.hints()]


def _verdict(found: list[Finding]) -> Bullets:
    has_doubts = any(x.is_problem or x.kind in (TOO_EARLY, NOT_MEASURED) for x in found)
    clean = [] if has_doubts else ["Nothing looks wrong."]
    return Bullets([*clean, *(finding.text for finding in found)])


def _population(standings: list[dict[str, Any]], shown: int) -> list[Block]:
    rows = [[str(s["policy"]), f"{s['last_step']:,}", number(s["reward"])] for s in standings]
    return [
        Heading("Policies"),
        Table(("policy", "steps", "reward, tail-mean(10%)"), rows),
        f"The rest is about policy {shown}. --policy_index chooses another.",
    ]


def run_report(path: Path, policy: int, request: TagRequest) -> Report:
    if policy not in (indices := policies(path)):
        raise UsageError(
            f"{path} has no policy {policy}. --policy_index can be {some([*map(str, indices)])}."
        )
    population = {index: load_run(path, index) for index in indices}
    run, written = population[policy], datetime.fromtimestamp(last_written(path)).astimezone()
    main_tags = [*run.main_tags, *sorted(filter(_TERM.fullmatch, run.events.series))]
    selection = request.select(set(run.events.series), main_tags)
    summaries = {tag: summarise(run.events.series[tag]) for tag in selection.tags}
    checkpoints, found = _checkpoint_data(run), findings(run)
    standings = [
        {"policy": index, "last_step": member.last_step, "reward": member.reward}
        for index, member in population.items()
    ]
    overview: list[Block] = [
        _about(run, written),
        *(_population(standings, policy) if len(population) > 1 else ()),
        *(Heading("Findings"), _verdict(found)),
    ]
    details = [Heading("Checkpoints"), _checkpoints(run, checkpoints)]
    data = {
        "kind": "run",
        "path": path,
        "trainer": run.trainer.name,
        "last_written": written.isoformat(timespec="seconds"),
        "last_step": run.last_step,
        "policy": policy,
        "policies": standings,
        "findings": found,
        "checkpoints": checkpoints,
        "tags": summaries,
        "unmatched": selection.unmatched,
        "available_tags": sorted(selection.available),
    }
    drawn = selection.tags if request.patterns and selection.tags else selection.available
    lines = {f"policy {index}": member.events.series for index, member in population.items()}
    charts = run_charts(drawn, run.main_tags, run.trainer.step, lines)
    bands = "Where points are too many to draw, the line is their mean and the band their range."
    return Report(
        f"Run {path.name}", overview, details + _scalars(summaries, selection), data, charts, bands
    )
