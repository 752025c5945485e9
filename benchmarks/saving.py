"""How long a snapshot holds up the learner, at the reference settings.

The learner only copies its state. Serialising is done by another thread, which may compete for
the GIL, and the supervisor writes the file.
"""

import time

import torch

from benchmarks.harness import hardware, table
from sf_brax.algorithms.checkpoint import capture
from sf_brax.algorithms.episodes import Episodes
from sf_brax.algorithms.ppo.algorithm import PPO
from sf_brax.algorithms.protocol import Setup
from sf_brax.envs.prepare import prepare
from sf_brax.envs.specify import env_spec
from sf_brax.kernel.target import host_cpu
from sf_brax.runs import checkpoint_bytes
from sf_brax.settings.resolve import resolve
from sf_brax.workers.job import Job, Start


def measure(env: str) -> list[str]:
    config, cpu = resolve({"env": env, "preset": "reference"}), torch.device("cpu")
    job = Job(config, prepare(env_spec(config.env), "fused", host_cpu()), False, Start(), 1)
    shape, agents = job.env.shape, config.env.env_agents
    learner = PPO(Setup(config, shape, cpu))
    episodes = Episodes(learner.batch.outcomes, config.report.stats_avg, learner.ranks)
    sampler = {
        "fields": list(shape.state_fields),
        "state": torch.zeros(len(shape.state_fields), agents, dtype=torch.int32),
        "obs": torch.zeros(shape.obs_size, agents),
    }
    copying, serialising = [], []
    for _ in range(30):
        started = time.perf_counter()
        state = capture(config, learner, episodes, 0, 0.0, {"samplers": [sampler]})
        copying.append(time.perf_counter() - started)
        size = checkpoint_bytes.is_finite(state) and len(checkpoint_bytes.to_bytes(state))
        serialising.append(time.perf_counter() - started - copying[-1])
    return [env, f"{size / 1e6:.1f}", *(f"{1000 * max(x):.0f}" for x in (copying, serialising))]


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Env", "Checkpoint, MB", "Worst copy, ms", "Worst serialisation, ms"]
    print(hardware(), table(header, [measure(env) for env in ("walker2d", "humanoid")]), sep="\n")
