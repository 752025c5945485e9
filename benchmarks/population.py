"""Four policies that start from a learning rate 100 times too low, with and without PBT.

Nothing here is timed.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import print_row, scalars, table, train

_POLICIES, _GOOD_RATE = 4, 1e-3
_COMMON = {"env": "hopper", "seed": 0, "serial_mode": True, "lr_schedule": "constant"}
_COMMON |= {"env_agents": 256, "num_batches_per_epoch": 8, "diagnostics": False}
_PBT = {"with_pbt": True, "num_policies": _POLICIES, "pbt_mutation_rate": 0.8}
_PBT |= {"pbt_perturb_min": 1.5, "pbt_perturb_max": 3, "pbt_replace_reward_gap": 0.02}
_PBT |= {"pbt_replace_fraction": 0.5, "pbt_start_mutation": 0, "pbt_period_env_steps": 150_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=float, default=4e6, help="of each policy")
    args = parser.parse_args()
    print(table(["Run", "First rate", "Last rates", "Last returns"], []), flush=True)
    for name, rate, flags in [
        ("One policy", _GOOD_RATE, {}),
        ("One policy", _GOOD_RATE / 100, {}),
        ("Population", _GOOD_RATE / 100, _PBT),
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
