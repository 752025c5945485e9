"""Draws the learning curves that `benchmarks.learning` and `benchmarks.race` have left."""

import argparse
import dataclasses
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import Command, timed_scalars

RESULTS = Path("train_dir/benchmarks")
PEERS = {"sample_factory": "Sample Factory", "brax_ppo": "Brax's PPO"}
_OURS, _THEIRS = "#1f6feb", ("#d1570a", "#6e7781")


@dataclass(frozen=True)
class Curve:
    seconds: list[float]  # since the command was given
    frames: list[int]
    returns: list[float]

    @staticmethod
    def path(results: Path, env: str, name: str) -> Path:
        return results / "curves" / env / f"{name}.json"

    @classmethod
    def load(cls, path: Path) -> "Curve":
        return cls(**json.loads(path.read_text()))

    def save(self, results: Path, env: str, name: str) -> None:
        path = self.path(results, env, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(self)))


def training_curve(run: Command, folder: Path) -> Curve:
    started = time.time() - (time.monotonic() - run.started)
    times, frames, returns = zip(*timed_scalars(folder)["reward/reward"], strict=True)
    return Curve([at - started for at in times], list(frames), list(returns))


def _draw(axes: Any, folder: Path) -> None:
    for number, path in enumerate(sorted(folder.glob("sf_brax_*.json"))):
        curve, label = Curve.load(path), None if number else "sf_brax, one line per seed"
        axes.plot(curve.seconds, curve.returns, color=_OURS, lw=1.1, alpha=0.8, label=label)
    for (peer, label), colour in zip(PEERS.items(), _THEIRS, strict=True):
        if (path := folder / f"{peer}.json").exists():
            curve = Curve.load(path)
            axes.plot(curve.seconds, curve.returns, "o-", color=colour, ms=4, label=label)
            axes.axhline(max(curve.returns), color=colour, lw=0.8, ls=":")
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set(title=folder.name, xlabel="seconds")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def main() -> None:
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    figure = Figure(figsize=(1.4 + 2.8 * len(args.envs), 3), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(args.envs), squeeze=False)[0]
    for axes, env in zip(panels, args.envs, strict=True):
        if not (folder := args.results / "curves" / env).is_dir():
            parser.error(f"there are no curves in {folder}")
        _draw(axes, folder)
    panels[0].set_ylabel("return")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(args.output)


if __name__ == "__main__":
    main()
