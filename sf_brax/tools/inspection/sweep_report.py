"""The report on a sweep: its settings, compared over their seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.tools.inspection.charts import Chart, averaged
from sf_brax.tools.inspection.document import Block, Bullets, Heading, Table
from sf_brax.tools.inspection.findings import findings
from sf_brax.tools.inspection.report import Report
from sf_brax.tools.inspection.run import Run, load_run
from sf_brax.tools.inspection.statistics import Interval, difference, interval
from sf_brax.tools.inspection.sweep import Group, grouped, shown
from sf_brax.tools.inspection.tags import TagRequest
from sf_brax.tools.inspection.wording import counted, number, some

_SHORT = 0.9  # of the longest run of its group
_METHOD = (
    "A run's score is the mean of the last 10% of its points. Brackets hold 95% confidence "
    "intervals over seeds: Student's for a mean, Welch's for a difference."
)


@dataclass(frozen=True)
class _Standing:
    group: Group
    reward: Interval | None
    behind: Interval | None  # its reward less that of the best group on its task


def _ranked(groups: Sequence[Group]) -> list[_Standing]:
    """Rank the groups of one task, best first."""
    scored = [group for group in groups if group.rewards]
    scored.sort(key=lambda group: -interval(group.rewards).mean)
    standings = [
        _Standing(
            group,
            interval(group.rewards),
            difference(group.rewards, scored[0].rewards) if rank else None,
        )
        for rank, group in enumerate(scored)
    ]
    return standings + [_Standing(group, None, None) for group in groups if not group.rewards]


def _with_interval(estimate: Interval | None) -> str:
    if estimate is None or estimate.low is None:
        return number(estimate.mean if estimate else None)
    return f"{number(estimate.mean)} [{number(estimate.low)} to {number(estimate.high)}]"


def _conclusion(standings: list[_Standing]) -> Iterator[str]:
    rivals = {s.group.name: s.behind.high for s in standings if s.behind}
    if not rivals:
        return
    text = f"The highest mean {standings[0].group.score} is that of {standings[0].group.name}."
    verdicts = {
        "Clearly worse": [name for name, high in rivals.items() if high is not None and high < 0],
        "Within noise of it": [
            name for name, high in rivals.items() if high is not None and high >= 0
        ],
        "Too few seeds to tell": [name for name, high in rivals.items() if high is None],
    }
    for verdict, names in verdicts.items():
        if names:
            text += f" {verdict}: {some([f'({name})' for name in names])}."
    yield text


def _caveats(groups: Sequence[Group], root: Path) -> Iterator[str]:
    short, unscored = [], []
    for group in groups:
        longest = max(run.last_step for run in group.runs)
        for run in group.runs:
            if run.reward is None:
                unscored.append(str(run.path.relative_to(root)))
            elif run.last_step < _SHORT * longest:
                short.append(str(run.path.relative_to(root)))
        seeds = [
            str(run.config["seed"]) for run in group.runs if run.config.get("seed") is not None
        ]
        if len(set(seeds)) < len(seeds):
            yield f"Runs of {group.name} share a seed, so its interval may be too narrow."
    if short:
        yield f"Shorter than other seeds of their setting, yet counted: {some(short)}."
    if unscored:
        yield f"Without a finite reward at their end, and not counted: {some(unscored)}."


def _comparison(standings: list[_Standing]) -> Table:
    def row(standing: _Standing) -> list[str]:
        steps = sorted({run.last_step for run in standing.group.runs})
        is_best = standing.reward and not standing.behind
        return [
            standing.group.name,
            str(standing.reward.n if standing.reward else 0),
            " to ".join(f"{step:,}" for step in dict.fromkeys((steps[0], steps[-1]))),
            _with_interval(standing.reward),
            "best" if is_best else _with_interval(standing.behind),
        ]

    header = "setting", "seeds", "steps", standings[0].group.score, "difference from the best"
    return Table(header, [row(standing) for standing in standings])


def _run_data(run: Run) -> dict[str, Any]:
    return {
        "path": run.path,
        "seed": run.config.get("seed"),
        "last_step": run.last_step,
        "reward": run.reward,
        "findings": findings(run),
    }


def _run_row(data: dict[str, Any], root: Path) -> list[str]:
    problems = dict.fromkeys(f.kind.replace("_", " ") for f in data["findings"] if f.is_problem)
    seed = "-" if data["seed"] is None else str(data["seed"])
    name, steps = str(data["path"].relative_to(root)), f"{data['last_step']:,}"
    return [name, seed, steps, number(data["reward"]), ", ".join(problems) or "-"]


def _group_data(standing: _Standing, tags: Sequence[str]) -> dict[str, Any]:
    group = standing.group
    return {
        "name": group.name,
        "task": group.task,
        "settings": group.settings,
        "reward": standing.reward,
        "difference_from_best": standing.behind,
        "tags": {tag: interval(scores) for tag in tags if (scores := group.scores(tag))},
        "runs": [_run_data(run) for run in group.runs],
    }


def _tag_table(groups: list[dict[str, Any]], tags: Sequence[str]) -> Table:
    rows = [
        [tag, group["name"], _with_interval(group["tags"][tag]), str(group["tags"][tag].n)]
        for tag in tags
        for group in groups
        if tag in group["tags"]
    ]
    return Table(("tag", "setting", "tail-mean(10%)", "seeds"), rows)


def _charts(section: str, groups: Sequence[Group], tags: Sequence[str]) -> Iterator[Chart]:
    for tag in tags:
        having = {group.name: [run for run in group.runs if run.tag(tag)] for group in groups}
        lines = [
            averaged(name, [run.events.series[tag] for run in runs])
            for name, runs in having.items()
            if runs
        ]
        if lines:
            unit = next(run.trainer.step for runs in having.values() for run in runs)
            yield Chart(section, tag, unit, lines, whole_bands=False)


def _differences(groups: Sequence[Group]) -> list[Block]:
    """Tabulate the settings side by side. Labels do not say what was different."""
    names = dict.fromkeys(name for group in groups for name in group.settings if name != "folder")
    rows = [[name, *(shown(group.settings.get(name, "-")) for group in groups)] for name in names]
    header = ["setting", *(group.name for group in groups)]
    return [Heading("Settings that differ"), Table(header, rows)] if rows else []


def sweep_report(
    root: Path, paths: Sequence[Path], labels: Mapping[Path, str], policy: int, request: TagRequest
) -> Report:
    """`labels` has a short name for each run, if the user has named several folders."""
    runs = [load_run(path, policy) for path in paths]
    groups = grouped(runs, root, labels)
    envs = sorted({group.task for group in groups})
    by_env = {env: _ranked([group for group in groups if group.task == env]) for env in envs}
    selection = request.select(
        {tag for run in runs for tag in run.events.series},
        [tag for run in runs for tag in run.main_tags],
    )
    said = [text for standings in by_env.values() for text in _conclusion(standings)]
    said += _caveats(groups, root)
    if len(envs) > 1:
        said.append("Runs whose envs or rewards are defined differently are not ranked together.")
    overview: list[Block] = [
        f"{counted(len(runs), 'run')} with {counted(len(groups), 'setting')}, in {root}. {_METHOD}"
    ]
    charts: list[Chart] = []
    for env, standings in by_env.items():
        overview += [Heading(f"Settings on {env}" if env else "Settings"), _comparison(standings)]
        section = env if len(envs) > 1 else ""
        charts += _charts(section, [s.group for s in standings], selection.tags)
    overview += _differences(groups) if labels or any(x.of_task for x in groups) else []
    if said:
        overview += [Heading("Findings"), Bullets(said)]
    data = [_group_data(s, selection.tags) for standings in by_env.values() for s in standings]
    rows = [_run_row(run, root) for group in data for run in group["runs"]]
    details: list[Block] = []
    if selection.tags and (request.patterns or request.everything):
        details += [Heading("Scalars"), _tag_table(data, selection.tags)]
    details += selection.hints()
    score = " or ".join(sorted({group.score for group in groups}))
    details += [Heading("Runs"), Table(("run", "seed", "steps", score, "problems"), rows)]
    whole = {
        "kind": "sweep",
        "path": root,
        "policy": policy,
        "findings": said,
        "groups": data,
        "unmatched": selection.unmatched,
        "available_tags": sorted(selection.available),
    }
    bands = "A line is the mean over seeds, and its band the 95% confidence interval."
    title = some([*dict.fromkeys(labels.values())]) if labels else f"Sweep {root.name}"
    return Report(title, overview, details, whole, charts, bands)
