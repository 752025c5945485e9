"""A checkpoint holds the learner's state under Sample Factory's keys, and ours under `sf_brax`."""

from typing import Any

from sf_brax.algorithms.episodes import Episodes
from sf_brax.algorithms.protocol import Algorithm
from sf_brax.config.settings import Config
from sf_brax.runs.checkpoint_bytes import Checkpoint, on_host
from sf_brax.runs.formats import CHECKPOINT_VERSION, ENV_SIZES, OWN_KEY, TASK_KEY


def capture(
    config: Config,
    algorithm: Algorithm,
    episodes: Episodes,
    env_steps: int,
    best: float,
    env: dict[str, Any],
) -> Checkpoint:
    """Returns a checkpoint on the host. `env` has the env's agents and its curriculum."""
    learnt, seen = algorithm.state(), episodes.state()
    own = {
        "version": CHECKPOINT_VERSION,
        "env": config.env.env,
        "pipeline": config.env.pipeline,
        "sizes": {name: getattr(algorithm.model.layout, name) for name in ENV_SIZES},
        "custom_encoder": config.model.custom_encoder,
        "extra_loss": config.loss.extra_loss,
        TASK_KEY: config.env.task and config.env.task.as_plain(),
        "symmetry": config.model.is_tied,
        **learnt[OWN_KEY],
        **seen,
        "counters": learnt[OWN_KEY]["counters"] | seen["counters"],
        **env,
    }
    return dict(on_host({**learnt, "env_steps": env_steps, "best_performance": best, OWN_KEY: own}))
