"""Four policies that start from a learning rate 50 times too low, beside single policies.

Episodes are short and the average is over many, so that one period's progress shows above the
noise. Nothing here is timed.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import print_row, scalars, table, train

_POLICIES, _GOOD_RATE, _BAD_RATE = 4, 5e-4, 1e-5
_COMMON = {"env": "reacher", "seed": 0, "serial_mode": True, "diagnostics": False}
_COMMON |= {"preset": "reference", "rollout": 16, "num_epochs": 4, "gamma": 0.98}
_COMMON |= {"encoder_mlp_layers": "128,64"}
_COMMON |= {"env_agents": 256, "episode_length": 50, "stats_avg": 1024}
_COMMON |= {"lr_schedule": "constant", "num_batches_per_epoch": 8, "initial_stddev": 1}
_PBT = {"with_pbt": True, "num_policies": _POLICIES, "pbt_start_mutation": 0}
_PBT |= {"pbt_period_env_steps": 100_000, "pbt_replace_fraction": 0.5, "pbt_replace_reward_gap": 0}
_PBT |= {"pbt_mutation_rate": 1, "pbt_perturb_min": 2, "pbt_perturb_max": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=float, default=1.5e6, help="of each policy")
    args = parser.parse_args()
    print(table(["Run", "First rate", "Last rates", "Last returns"], []), flush=True)
    for name, rate, flags in [
        ("Population", _BAD_RATE, _PBT),
        ("One policy", _BAD_RATE, {}),
        ("One policy", _GOOD_RATE, {}),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            limit = {"train_for_env_steps": int(args.frames), "learning_rate": rate}
            train(train_dir=folder, experiment="run", **_COMMON, **limit, **flags).succeed()
            tags = [scalars(Path(folder, "run"), k) for k in range(_POLICIES if flags else 1)]
        rates = ", ".join(f"{each['train/lr'][-1][1]:.1e}" for each in tags)
        returns = ", ".join(f"{each['reward/reward'][-1][1]:.0f}" for each in tags)
        print_row([name, f"{rate:.0e}", rates, returns])


if __name__ == "__main__":
    main()
