"""Playground's envs: `step` times the XLA engine, and `fps` a whole robot.

`step` compares with Playground's wrapped step, and `fps` with Brax's PPO.
"""

import argparse
import tempfile
import time
from collections.abc import Callable

from benchmarks.harness import Command, hardware, print_row, table, timed_scalars, train
from sf_brax.envs.specify import env_spec
from sf_brax.settings.resolve import resolve


def _per_cpu_second(step: Callable[[], object], agents: int) -> float:
    step()
    started, calls = time.process_time(), 0
    while (seconds := time.process_time() - started) < 3:
        step()
        calls += 1
    return calls * agents / seconds


def step(args: argparse.Namespace) -> None:
    import jax
    import torch

    from sf_brax.envs.agent import Agent
    from sf_brax.envs.engines.xla import XlaEnvs

    torch.set_num_threads(1)  # as in a rollout worker
    agent = Agent(env_spec(resolve({"env": args.env, "domain_randomization": False}).env))
    envs, shape = XlaEnvs(agent, args.agents, 1000, torch.device("cpu")), agent.shape
    sizes = shape.action_size, shape.obs_size, shape.obs_size, shape.outcome_rows
    action, *results = map(envs.rows, sizes)
    action.uniform_(-1, 1, generator=torch.Generator().manual_seed(0))
    envs.reset([0])
    ours = _per_cpu_second(envs.bind(action, *results), args.agents)

    from mujoco_playground import wrapper

    wrapped, actions = wrapper.wrap_for_brax_training(agent.env.unwrapped), action.T.numpy()
    state = jax.jit(wrapped.reset)(jax.random.split(jax.random.PRNGKey(0), args.agents))
    advance = jax.jit(wrapped.step).lower(state, actions).compile()

    def stock_step() -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state, actions))

    theirs = _per_cpu_second(stock_step, args.agents)
    words = sum(leaf.size for leaf in jax.tree.leaves(state)) / args.agents
    print(table(["", "Steps per CPU-second", "Words per agent"], []))
    print_row(["XLA engine", ours, len(shape.state_fields)])
    print_row(["Playground's wrapper", theirs, words])


def fps(args: argparse.Namespace) -> None:
    """Both leave out compiling. Ours is synchronous too, or a rollout would be done in advance."""
    flags = {"env": args.env, "env_agents": args.agents, "pipeline": args.pipeline}
    flags["preset"] = "reference"
    frames = resolve(flags).batch.samples * (args.updates + 1)
    print(table(["", "Frames per second"], []))
    with tempfile.TemporaryDirectory() as folder:
        flags |= {"train_dir": folder, "experiment": "run", "train_for_env_steps": frames}
        train(
            **flags, async_rl=False, diagnostics=False, experiment_summaries_interval=0.01
        ).succeed()
        points = timed_scalars(resolve(flags).folder)["train/loss"]
    (start, first, _), (end, last, _) = points[1], points[-1]
    print_row(["sf_brax", (last - first) / (end - start)])
    impl = "warp" if args.pipeline == "warp" else "jax"
    theirs = {"env": args.env, "agents": args.agents, "updates": args.updates + 2, "impl": impl}
    peer = Command("benchmarks.peers.brax_playground", theirs).succeed()
    print_row(["Brax's PPO", float(peer.wait_for(r"PEER_FPS (\S+)"))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (step, fps)}
    for job, env in ((step, "WalkerWalk"), (fps, "G1JoystickRoughTerrain")):
        parsers[job].set_defaults(job=job)
        parsers[job].add_argument("--env", default=env)
    parsers[step].add_argument("--agents", type=int, default=512)
    parsers[fps].add_argument("--agents", type=int, default=64, help="a multiple of 32; GPU: 8192")
    parsers[fps].add_argument("--updates", type=int, default=2, help="to time")
    parsers[fps].add_argument("--pipeline", choices=("mjx", "warp"), default="mjx")
    args = parser.parse_args()
    print(hardware())
    args.job(args)


if __name__ == "__main__":
    main()
