"""Times each command that a user waits for, from its start to its end, beside another checkout's.

python -m benchmarks.waits --against ../release    # made by `git worktree add ../release d8723d7`
python -m benchmarks.waits --env velocity:g1.urdf --frames 3e6 --only start evaluate

Each checkout trains a policy of its own, and starts with an empty cache. "First" is a command's
first use after that training, and "again" its next.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Command, hardware, print_row, table

ROOT = Path(__file__).parents[1]
COMMANDS = {
    "evaluate": ("evaluate", {"physics": "mujoco"}),
    "export": ("export", {"bundle": "{folder}/bundle"}),
    "html": ("enjoy", {"html": "{folder}/replay.html"}),
    "video": ("enjoy", {"save_video": True, "video_frames": 200}),
}
CASES = ("start", *COMMANDS, "gru", "lstm")


def ran(module: str, flags: dict, folder: str) -> tuple[Command, float]:
    filled = {name: str(x).replace("{folder}", folder) for name, x in flags.items()}
    run = {"train_dir": folder, "experiment": "policy"} | filled
    command = Command(f"sf_brax.{module}", run, {"SF_BRAX_CACHE": f"{folder}/cache"}).succeed()
    return command, time.monotonic() - command.started


def figures(args: argparse.Namespace, folder: str) -> dict[str, float]:
    """Seconds, but for the rows in FPS."""
    env = {"env": args.env, "env_kwargs": args.env_kwargs, "seed": 101}
    trained, _ = ran("train", env | {"train_for_env_steps": int(args.frames)}, folder)
    found = {"The first start": trained.seconds_until("Heartbeat connected on LearnerWorker")}
    for case in args.only:
        if case in COMMANDS:
            for use in ("first", "again"):
                found[f"{case}, {use}"] = ran(*COMMANDS[case], folder)[1]
        elif case != "start":
            core = {"use_rnn": True, "rnn_type": case, "rnn_size": 128, "train_for_seconds": 10}
            found[f"{case}, FPS"] = ran("train", env | core | {"experiment": case}, folder)[0].fps
    return found | {"Training, FPS": trained.fps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default=f"velocity:{ROOT / 'examples' / 'pup.urdf'}")
    parser.add_argument("--env_kwargs", default="{}")
    parser.add_argument("--frames", type=float, default=2e6)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--against", type=Path, help="The other checkout")
    args = parser.parse_args()
    columns = []
    for checkout in filter(None, (ROOT, args.against)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(checkout):
            columns.append(figures(args, folder))
    header = ["", "This checkout", *["The other", "Times faster"] * bool(args.against)]
    print(f"{hardware()}\n\n{table(header, [])}")
    for name in columns[0]:
        ours, *others = values = [column[name] for column in columns]
        ratios = [f"{ours / x if 'FPS' in name else x / ours:.1f}" for x in others]
        print_row([name, *(x if "FPS" in name else f"{x:.1f} s" for x in values), *ratios])


if __name__ == "__main__":
    main()
