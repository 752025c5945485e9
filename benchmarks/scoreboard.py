"""Trains each env with `--algo=auto`, and sets its deterministic return beside the published ones.

Every finished run is kept in `--results`, so the same command goes on where it was stopped. Kernels
are compiled first, off the clock. The clock runs from the command to its exit.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.curves import RESULTS
from benchmarks.harness import COLLECTED, as_flags, hardware, table, train
from benchmarks.peer_curves import brax_ppo
from sf_brax.files import write_atomically

_START_AND_STOP = 8  # seconds
_PEER_SECONDS = 1800
HEADER = ["Env", "Seed", "Algorithm", "Seconds (allowed)", "Frames", "Return", "In C MuJoCo"]
HEADER += ["Logged: best, last", "Target", "Brax's PPO, its SAC, REPPO"]


@dataclass(frozen=True)
class Row:
    minutes: int
    # The final returns of Brax's PPO, Brax's SAC and REPPO, in cvoelcker/reppo's `results/`.
    published: tuple[int, ...] = ()
    target: int | None = None  # by default, 97% of the published PPO's
    seeds: tuple[int, ...] = (101,)


ROWS = {
    "CheetahRun": Row(10, (825, 905, 933), 880, (101, 102, 103)),
    "WalkerWalk": Row(3, (969, 974, 978), 960, (101, 102, 103)),
    "HumanoidWalk": Row(60, (403, 893, 991), 800),
    "BallInCup": Row(5, (565, 971, 926)),
    "CartpoleSwingup": Row(5, (693, 862, 863)),
    "FingerTurnHard": Row(5, (953, 731, 923)),
    "HopperStand": Row(5, (205, 156, 706)),
    "ReacherHard": Row(5, (978, 946, 974)),
    "WalkerRun": Row(5, (601, 711, 894)),
    **dict.fromkeys(("reacher", "pusher", "swimmer", "ant", "humanoid", "halfcheetah"), Row(3)),
}
RACED = ("ant", "humanoid", "halfcheetah")  # their target is what Brax's PPO reaches here


def evaluated(place: dict[str, Any], **flags: Any) -> dict[str, Any]:
    words = [sys.executable, "-m", "sf_brax.evaluate", "--json", *as_flags(place | flags)]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def deed(env: str, steps: Any) -> str:
    """What an env without a published return is about, from its episodes' last step."""
    last = steps["obs"][:, -1]
    if env == "swimmer":
        return f"swims {np.median(steps['reward'].mean(1)):.2f} m/s"
    gaps = last[:, -3:] if env == "reacher" else last[:, -6:-4] - last[:, -3:-1]
    median, worse = 100 * np.quantile(np.linalg.norm(gaps, axis=1), [0.5, 0.9])
    return f"ends {median:.1f} cm off, and nine in ten within {worse:.1f}"


def measure(env: str, seed: int, seconds: float, place: dict[str, Any]) -> dict[str, Any]:
    flags = {"env": env, "algo": "auto", "seed": seed, "diagnostics": False}
    with tempfile.TemporaryDirectory() as scratch:
        train(**flags, train_dir=scratch, train_for_env_steps=0).succeed()
        limit = seconds - _START_AND_STOP
        run = train(**flags, **place, restart_behavior="overwrite", train_for_seconds=limit)
        run.succeed()
        spent, steps = time.monotonic() - run.started, Path(scratch, "steps.npz")
        is_watched = not ROWS[env].published and env not in RACED
        result = evaluated(place, **({"save_trajectories": steps} if is_watched else {}))
        done = deed(env, np.load(steps)) if is_watched else None
    config = json.loads(Path(*place.values(), "config.json").read_text())
    logged = [reward for _, _, reward in run.curve()]
    return {
        "algo": config["algo"],
        "seconds": spent,
        "frames": int(run.wait_for(COLLECTED)[0]),
        "return": result["return"],
        "deed": done,
        "logged": [max(logged), logged[-1]],
        "hardware": hardware(),
    }


def cells(env: str, seed: int, result: dict[str, Any], peer: float | None) -> list[Any]:
    row, met = ROWS[env], result["return"]
    target = row.target or (0.97 * row.published[0] if row.published else peer)
    verdict = result["deed"] or "the peer has not run"
    if target is not None:
        verdict = f"{target:,.0f}: {'met' if met >= target else '**missed**'}"
    return [
        *(env, seed, result["algo"], f"{result['seconds']:,.0f} ({60 * row.minutes:,})"),
        *(f"{result['frames'] / 1e6:.1f}M", f"**{met:,.0f}**"),
        f"{result['mujoco']:,.0f}" if "mujoco" in result else "",
        ", ".join(f"{x:,.0f}" for x in result["logged"]),
        *(verdict, ", ".join(map(str, row.published))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seconds", type=float, default=np.inf, help="less time than is allowed")
    parser.add_argument("--again", action="store_true", help="replace these envs' results")
    parser.add_argument("--with_mujoco", action="store_true", help="also play 16 episodes there")
    parser.add_argument("--with_peer", action="store_true", help="30 minutes for each raced env")
    parser.add_argument("--results", type=Path, default=RESULTS / "scoreboard")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    path = args.results / "scoreboard.json"
    results = json.loads(path.read_text()) if path.exists() else {}

    def keep(name: str, result: Any) -> None:
        results[name] = result
        write_atomically(path, json.dumps(results, indent=1).encode())
        print(name, result, file=sys.stderr, flush=True)

    for env in args.envs:
        for seed in ROWS[env].seeds:
            place = {"train_dir": args.results, "experiment": (name := f"{env}_{seed}")}
            if args.again or name not in results:
                keep(name, measure(env, seed, min(args.seconds, 60 * ROWS[env].minutes), place))
            if args.with_mujoco and ROWS[env].published and "mujoco" not in results[name]:
                there = evaluated(place, physics="mujoco", max_num_episodes=16)["return"]
                keep(name, results[name] | {"mujoco": there})
        if args.with_peer and env in RACED and env not in results:
            keep(env, max(brax_ppo(env, _PEER_SECONDS).returns))
    runs = [(env, seed) for env in ROWS for seed in ROWS[env].seeds if f"{env}_{seed}" in results]
    print(*{results[f"{env}_{seed}"]["hardware"] for env, seed in runs}, sep="\n")
    print(table(HEADER, [cells(e, s, results[f"{e}_{s}"], results.get(e)) for e, s in runs]))


if __name__ == "__main__":
    main()
