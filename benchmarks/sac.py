"""SAC's FPS beside that of Brax's SAC, with the same agents, networks, minibatches and ratio.

Both have two critics with layer norm, and train the actor at every step. Our actor has layer norm
too, which Brax's is spared.
"""

import argparse
import tempfile

from benchmarks.harness import Command, hardware, print_row, table, train

SHARED = {"replay_size": 4 << 20}
SIZES = {
    "Playground's published ones": {"width": 256, "batch_size": 512, "steps_per_128_frames": 8},
    "Near our preset's": {"width": 128, "batch_size": 256, "steps_per_128_frames": 4},
}
_OURS = {"algo": "SAC", "preset": "reference", "env_agents": 128, "learning_rate": 1e-3}
_OURS |= {"normalize_input": True, "norm_layer": "layer_norm", "replay_warmup": 8192}


def ours(
    env: str, seconds: float, precision: str, width: int, batch_size: int, steps_per_128_frames: int
) -> float:
    sizes = {"encoder_mlp_layers": f"{width},{width}", "batch_size": batch_size}
    with tempfile.TemporaryDirectory() as folder:
        run = {"env": env, "train_dir": folder, "train_for_seconds": seconds, "diagnostics": False}
        run |= {"precision": precision, "updates_per_frame": steps_per_128_frames / 128}
        return train(**_OURS, **SHARED, **sizes, **run).succeed().fps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CheetahRun")
    parser.add_argument("--seconds", type=float, default=15)
    args = parser.parse_args()
    header = ["Sizes", "Brax's SAC", "sf_brax, fp32", "Ratio", "sf_brax, default", "Ratio"]
    print(hardware(), table(header, []), sep="\n", flush=True)
    for name, sizes in SIZES.items():
        flags = {"env": args.env, "frames": 3 * 8192, **sizes, **SHARED}
        peer = float(
            Command("benchmarks.peers.brax_sac", flags).succeed().wait_for(r"PEER_FPS (\S+)")
        )
        rates = [ours(args.env, args.seconds, precision, **sizes) for precision in ("fp32", "auto")]
        print_row([name, peer, *(cell for fps in rates for cell in (fps, f"{fps / peer:.1f}"))])


if __name__ == "__main__":
    main()
