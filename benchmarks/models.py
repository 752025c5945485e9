"""What each kind of model costs on walker2d, and what memory is worth on the recall task."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.harness import hardware, print_row, table, train

EXAMPLES = Path(__file__).parent.parent / "examples"
KINDS = {
    "The preset": {},
    "`--actor_critic_share_weights=False`": {"actor_critic_share_weights": False},
    "`--adaptive_stddev --with_vtrace`": {"adaptive_stddev": True, "with_vtrace": True},
    "`--nonlinearity=swish`": {"nonlinearity": "swish"},
    "`--norm_layer=layer_norm`": {"norm_layer": "layer_norm"},
    "`--use_rnn --rnn_size=64`": {"use_rnn": True, "rnn_size": 64},
    "The example's encoder": {"custom_encoder": f"{EXAMPLES}/own_model.py:Residual"},
    "The example's loss term": {"extra_loss": f"{EXAMPLES}/own_model.py:smoothness"},
}
CORES = {
    "Feed-forward": {},
    "GRU": {"use_rnn": True, "rnn_size": 32},
    "LSTM": {"use_rnn": True, "rnn_size": 32, "rnn_type": "lstm"},
}
RECALL = {"env": f"{EXAMPLES}/recall.py:Recall", "env_agents": 256, "num_batches_per_epoch": 4}
RECALL |= {"serial_mode": True, "async_rl": False, "eval_every_steps": 10**9, "eval_agents": 1000}


def run(**flags):
    with tempfile.TemporaryDirectory() as folder:
        return train(train_dir=folder, device="cpu", diagnostics=False, **flags).succeed()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("speed", "recall"))
    parser.add_argument("--seconds", type=float, default=7, help="of training, for each speed")
    parser.add_argument("--frames", type=int, default=100_000, help="for each run of recall")
    args = parser.parse_args()
    print(hardware())
    if args.part == "speed":
        print(table(["Model", "FPS"], []))
        for name, flags in KINDS.items():
            print_row(
                [
                    name,
                    run(
                        env="walker2d",
                        pipeline="positional",
                        seed=0,
                        train_for_seconds=args.seconds,
                        **flags,
                    ).fps,
                ]
            )
        return
    print(table(["Model", "Seed 0", "Seed 1", "Seed 2"], []))
    for name, flags in CORES.items():
        runs = (run(seed=k, train_for_env_steps=args.frames, **RECALL, **flags) for k in range(3))
        print_row(
            [name, *(re.findall(r"Eval at step \d+: reward (\S+),", x.log)[-1] for x in runs)]
        )


if __name__ == "__main__":
    main()
