"""Runs the device tests and the GPU benchmark, and writes one report.

In an unpacked bundle it first installs the bundle's wheels that Python lacks, beside the bundle.
With `--device=cpu` it rehearses all of that on a machine without a GPU.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parent.parent
TARGET_FPS = 5_000_000


def use_bundle() -> None:
    """Wheels are only unzipped, so neither pip nor a network is needed."""
    site, python = ROOT / "site", f"cp{sys.version_info.major}{sys.version_info.minor}"
    installed = {d.name.lower().replace("-", "_") for d in importlib.metadata.distributions()}
    for wheel in sorted((ROOT / "wheels").glob("*.whl")):
        name, *_, abi, _ = wheel.name.split("-")
        if name.lower() not in installed and abi in ("none", "abi3", python):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
    sys.path.append(str(site))
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")]), str(site)]
    os.environ.update(SF_BRAX_BUNDLE=str(ROOT / "kernels"), PYTHONPATH=os.pathsep.join(paths))
    importlib.invalidate_caches()


def run_tests(device: str) -> str:
    marks = "gpu" if device == "gpu" else "not gpu"
    command = [sys.executable, "-m", "pytest", "tests/device", "-q", "--tb=short", "-m", marks]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    text = f"```\n{result.stdout}{result.stderr}```"
    if result.returncode:
        raise RuntimeError(text)
    return text


def run_training(device: str) -> str:
    from benchmarks.harness import last_scalar, table, train

    frames, rows = 100_000_000 if device == "gpu" else 200_000, []
    variants = {
        "--preset=reference": {"preset": "reference"},
        "--preset=reference --precision=bf16": {"preset": "reference", "precision": "bf16"},
        "--preset=reference --serial_mode": {"preset": "reference", "serial_mode": True},
        "(the default command)": {},
    }
    for name, flags in variants.items():
        with tempfile.TemporaryDirectory() as folder:
            flags = {"env": "walker2d", "device": device, "seed": 101, "train_dir": folder, **flags}
            run = train(train_for_env_steps=frames, **flags).succeed()
            skipped = last_scalar(Path(folder, "walker2d"), "train/skipped_sgd_steps")
        seconds, _, reward = run.curve()[-1]
        rows.append([f"`{name}`", *(f"{x:,.0f}" for x in (run.fps, seconds, reward, skipped))])
    header = ["Flags", "FPS", "Seconds in all", "Return", "Skipped SGD steps"]
    title = f"walker2d for {frames:,} frames. On one H100 the target is {TARGET_FPS:,} FPS."
    return f"{title}\n\n{table(header, rows)}"


def run_kernels(device: str) -> str:
    if device != "gpu":
        return "Not measured: this needs a GPU."
    from benchmarks.gpu_profile import kernel_table
    from tests.device.test_parity import bundled

    return f"One step of 2048 agents.\n\n{kernel_table(bundled())}"


def run_peer(device: str) -> str:
    if device != "gpu" or not importlib.util.find_spec("brax"):
        return "Not measured: this needs a GPU and Brax."
    ask = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    if "gpu" not in subprocess.run(ask, capture_output=True, text=True).stdout:
        return "Not measured: JAX has no CUDA support here."
    from benchmarks.throughput import peer_fps

    fps = peer_fps(sys.executable, "brax_ppo", "--updates=60", "--updates_per_call=20")
    return f"{fps:,.0f} FPS at the reference settings."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    args = parser.parse_args()
    started = time.monotonic()
    if (ROOT / "kernels").is_dir():
        use_bundle()
    import torch

    from benchmarks.harness import hardware
    from sf_brax.errors import UsageError
    from sf_brax.hardware.devices import use_gpu

    try:
        card = torch.cuda.get_device_name() if use_gpu(args.device) else "no GPU"
    except UsageError as error:
        sys.exit(f"{error} With make, that is DEVICE=cpu.")
    text = f"# GPU check\n\n{card}; {hardware()}; torch {torch.__version__}\n"
    sections: dict[str, Callable[[str], str]] = {
        "Training": run_training,
        "Env kernels": run_kernels,
        "Tests": run_tests,
        "Brax's PPO": run_peer,
    }
    failed = []
    for title, section in sections.items():
        print(f"{title}...", flush=True)
        try:
            body = section(args.device)
        except Exception as error:  # GPU time is scarce, so the other sections still run
            body = f"FAILED: {type(error).__name__}\n\n{error}"
            failed.append(title)
        text += f"\n## {title}\n\n{body}\n"
        args.report.write_text(text)
    verdict = f"FAILED: {', '.join(failed)}" if failed else "Passed"
    text += f"\n{verdict}, in {time.monotonic() - started:.0f} s.\n"
    args.report.write_text(text)
    print(text)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
