"""How soon the default command reaches the return that a peer has after 15 minutes.

The peer's curves stay in `--results`, and a later race reuses them. Each of our seeds trains until
its logged return has passed the peer's, for at least `--seconds` and at most a fifth of the peer's
time. Its last policy then plays in stock Brax.
"""

import argparse
import time
from pathlib import Path

from benchmarks.curves import PEERS, RESULTS, Curve, training_curve
from benchmarks.harness import hardware, print_row, table, train
from benchmarks.peer_curves import PEER_SECONDS, brax_ppo, sample_factory
from benchmarks.stock_play import StockPlayer

ENVS = ["ant", "halfcheetah", "hopper", "humanoid"]
HEADER = [
    "Env",
    "Peer's return",
    "Seed",
    "Passed after, s",
    "Trained for, s",
    "Return in stock Brax",
]


def peer_return(env: str, peer: str, results: Path, sample_factory_python: str) -> float:
    """The best on the peer's curve."""
    if not (path := Curve.path(results, env, peer)).exists():
        if peer == "brax_ppo":
            curve = brax_ppo(env, PEER_SECONDS)
        else:
            folder = results / f"{env}_{peer}"
            curve = sample_factory(env, PEER_SECONDS, sample_factory_python, folder)
        curve.save(results, env, peer)
    return max(Curve.load(path).returns)


def race(
    env: str, seed: int, goal: float, seconds: float, folder: Path
) -> tuple[float | str, float]:
    """When the log first showed the goal, and when the run was stopped."""
    place = {"train_dir": folder.parent, "experiment": folder.name, "restart_behavior": "overwrite"}
    run = train(env=env, pipeline="positional", seed=seed, experiment_summaries_interval=1, **place)
    passed: list[float] = []
    while (spent := time.monotonic() - run.started) < PEER_SECONDS / 5:
        if run.process.poll() is not None:
            run.succeed()
            break
        passed = [at for at, _, reward in run.curve() if reward >= goal]
        if passed and spent >= seconds:
            break
        time.sleep(0.5)
    run.process.terminate()
    run.wait()
    training_curve(run, folder).save(folder.parent, env, f"sf_brax_{seed}")
    return passed[0] if passed else "never", spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=ENVS, choices=ENVS)
    parser.add_argument("--peer", default="sample_factory", choices=PEERS)
    parser.add_argument("--sample_factory_python", default=".venv-sf/bin/python")
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    goals = {
        env: peer_return(env, args.peer, args.results, args.sample_factory_python)
        for env in args.envs
    }
    folders = {(env, seed): args.results / f"{env}_{seed}" for env in goals for seed in args.seeds}
    times = {key: race(*key, goals[key[0]], args.seconds, path) for key, path in folders.items()}
    print(hardware(), table(HEADER, []), sep="\n", flush=True)
    for env, goal in goals.items():
        player = StockPlayer(env, "positional")
        for seed in args.seeds:
            play = player.play(folders[env, seed])
            print_row([env, goal, str(seed), *times[env, seed], play.returns.mean()])


if __name__ == "__main__":
    main()
