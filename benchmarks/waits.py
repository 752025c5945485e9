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
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Command, hardware, print_row, table

ROOT = Path(__file__).parents[1]
COMMANDS = {
    "evaluate": ("evaluate", {"physics": "mujoco"}),
    "export": ("export", {"bundle": "{folder}/bundle"}),
    "html": ("enjoy", {"html": "{folder}/replay.html"}),
    "video": ("enjoy", {"save_video": True, "video_frames": 200}),
}
READY = "Heartbeat connected on LearnerWorker"
CASES = ("start", *COMMANDS, "gru", "lstm")


def started(module: str, flags: dict, folder: str) -> Command:
    filled = {name: str(x).replace("{folder}", folder) for name, x in flags.items()}
    run = {"train_dir": folder, "experiment": "policy"} | filled
    return Command(f"sf_brax.{module}", run, {"SF_BRAX_CACHE": f"{folder}/cache"})


def figures(args: argparse.Namespace, checkout: Path) -> Iterator[tuple[str, float]]:
    """Each figure's name ends in its unit."""
    with tempfile.TemporaryDirectory() as folder:

        def start(module: str, flags: dict) -> Command:
            with contextlib.chdir(checkout):
                return started(module, flags, folder)

        env = {"env": args.env, "env_kwargs": args.env_kwargs, "seed": 101}
        trained = start("train", env | {"train_for_env_steps": int(args.frames)})
        peak = trained.peak_bytes(every=0.25)
        yield "The first start, s", trained.succeed().seconds_until(READY)
        yield "Its peak memory, MB", peak / 1e6
        yield "Training, FPS", trained.fps
        for case in args.only:
            if case in COMMANDS:
                for use in ("first", "again"):
                    command = start(*COMMANDS[case]).succeed()
                    yield f"{case}, {use}, s", time.monotonic() - command.started
            elif case != "start":
                core = {"use_rnn": True, "rnn_type": case, "rnn_size": 128, "train_for_seconds": 10}
                command = start("train", env | core | {"experiment": case}).succeed()
                yield f"{case}, FPS", command.fps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default=f"velocity:{ROOT / 'examples' / 'pup.urdf'}")
    parser.add_argument("--env_kwargs", default="{}")
    parser.add_argument("--frames", type=float, default=2e6)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--against", type=Path, help="The other checkout")
    args = parser.parse_args()
    header = ["", "This checkout", *["The other", "Times better"] * bool(args.against)]
    print(f"{hardware()}\n\n{table(header, [])}")
    columns = [figures(args, checkout) for checkout in filter(None, (ROOT, args.against))]
    for row in zip(*columns, strict=True):  # in turns, so that both meet the same load
        name, (ours, *others) = row[0][0], [value for _, value in row]
        ratios = [f"{ours / x if name.endswith('FPS') else x / ours:.2f}" for x in others]
        cells = [f"{x:.1f}" if name.endswith(", s") else x for x in (ours, *others)]
        print_row([name, *cells, *ratios])


if __name__ == "__main__":
    main()
