"""Measures and tests a GPU in one short run, and writes one report.

Each part is a process with a time limit, so one that crashes or hangs costs only itself. The limits
of the usual parts add up to under eight minutes. The report grows with each part. With
`--device=cpu` it rehearses all of that on a machine without a GPU.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu_wheels import use_bundle

ROOT = Path(__file__).parent.parent
_GRACE_SECONDS = 3  # for a part that is out of time to print what it has
_ERROR_LINES = 60


class Part(NamedTuple):
    title: str
    seconds: float


PARTS = {
    "machine": Part("Machine", 15),
    "reference": Part("walker2d at the reference settings", 30),
    "parity": Part("Tests of kernels and graphs", 70),
    "kernels": Part("The forms of the env's kernel, and the time to load it", 85),
    "g1": Part("G1 on rough terrain", 35),
    "pup_file": Part("A quadruped from its file", 55),
    "g1_file": Part("G1 from its file", 70),
    "motion": Part("A quadruped that imitates a clip", 44),
    "paths": Part("Each fast path beside its fallback", 50),
    "processes": Part("walker2d in two processes", 25),
}
FURTHER_PARTS = {
    "assembly": Part("Assembly in pieces, and whole", 40),
    "default": Part("walker2d, the default command", 45),
    "go1": Part("Go1", 90),
    "ungraphed": Part("walker2d without the update's graph, as a rank runs", 45),
    "threads": Part("walker2d on the CPU, by threads", 150),
    "training": Part("Tests of training", 240),
    "jax": Part("Tests with JAX", 150),
    "peer": Part("Brax's PPO", 150),
}


def _end(process: subprocess.Popen[bytes]) -> None:
    """Training runs have their own sessions, so a signal to the group would miss them."""
    import psutil

    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    process.kill()
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()


def run_part(command: Sequence[str], seconds: float) -> tuple[bool, str]:
    """Whether the command passed, and what it printed. A failure adds the end of its errors."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=errors)
        try:
            code = process.wait(seconds)
            failure = f"exit code {code}" if code else ""
        except subprocess.TimeoutExpired:
            failure = f"not done in {seconds:.0f} s"
        finally:
            if process.poll() is None:
                _end(process)
        output.seek(0)
        errors.seek(0)
        text, trouble = (file.read().decode(errors="replace").strip() for file in (output, errors))
    if not failure:
        return True, f"{text}\n\nTook {time.monotonic() - started:.0f} s."
    last = "\n".join(trouble.splitlines()[-_ERROR_LINES:])
    return False, f"**FAILED: {failure}.**\n\n{text}" + (f"\n\n```\n{last}\n```" if last else "")


def write_report(parts: Sequence[tuple[Part, Sequence[str]]], path: Path) -> bool:
    """Runs each part's command, with the time that those before have left over added to its own.

    Returns whether all passed.
    """
    started, failed = time.monotonic(), []
    deadline = started
    with path.open("w") as report:

        def write(text: str) -> None:
            for stream in (report, sys.stdout):
                print(text, file=stream, flush=True)

        write("# GPU check")
        for part, command in parts:
            write(f"\n## {part.title}\n")
            deadline += part.seconds
            passed, text = run_part(command, deadline - time.monotonic())
            write(text)
            failed += [] if passed else [part.title]
        verdict = f"FAILED: {'; '.join(failed)}" if failed else "Passed"
        write(f"\n{verdict}, in {time.monotonic() - started:.0f} s.")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    known = PARTS | FURTHER_PARTS
    parser.add_argument("--parts", nargs="+", choices=known, default=list(PARTS))
    parser.add_argument(
        "--patience",
        type=float,
        help="multiplies each time limit (default: 1 on a GPU, else 4)",
    )
    args = parser.parse_args()
    if in_bundle := (ROOT / "kernels").is_dir():
        use_bundle(ROOT)
    from sf_brax.errors import UsageError
    from sf_brax.hardware.devices import use_gpu

    try:
        on_gpu = use_gpu(args.device)
    except UsageError as error:
        sys.exit(f"{error} With make, that is DEVICE=cpu.")
    patience = args.patience or (1 if on_gpu else 4)
    if on_gpu and not in_bundle:
        print("Compiling the envs first. This is done once, and cached.", flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.gpu_envs"], cwd=ROOT, check=True)
    start = [sys.executable, "-u", "-m", "benchmarks.gpu_parts", f"--device={args.device}"]
    parts = [
        (Part(known[name].title, known[name].seconds * patience), [*start, name])
        for name in args.parts
    ]
    sys.exit(not write_report(parts, args.report))


if __name__ == "__main__":
    main()
