"""The specs of algorithms that learn from a replay buffer derive from this one."""

from collections.abc import Iterator

from sf_brax.config.settings import Config, Values
from sf_brax.settings.algorithm import MAX_SGD_STEPS, AlgorithmSpec

# The buffer holds single steps, and no value is trained beside the policy.
REQUIRED: Values = {
    "lr_schedule": "constant",
    "normalize_returns": False,
    "use_rnn": False,
    "symmetry": False,
    "custom_encoder": None,
    "extra_loss": None,
    "with_pbt": False,
}


class OffPolicySpec(AlgorithmSpec):
    has_replay = needs_continuous_actions = True
    required = REQUIRED

    def fewest_steps(self, config: Config) -> tuple[int, str]:
        """Return the least number of SGD steps in an update, and its words in a message."""
        return 1, "1"

    def problems(self, config: Config) -> Iterator[str]:
        replay, frames = config.replay, config.batch.samples
        fewest, in_words = self.fewest_steps(config)
        if not fewest <= (steps := replay.sgd_steps(frames)) <= MAX_SGD_STEPS:
            yield (
                f"--updates_per_frame={replay.updates_per_frame:g} gives the {frames:,} frames of "
                f"an update {steps:,} SGD steps. They must be from {in_words} to "
                f"{MAX_SGD_STEPS:,}. Change it, --env_agents or --rollout."
            )
        if replay.replay_size < max(frames, replay.replay_warmup):
            yield (
                f"--replay_size ({replay.replay_size:,}) must be at least --replay_warmup "
                f"({replay.replay_warmup:,}), and the {frames:,} frames of an update."
            )
        if replay.return_steps > config.batch.rollout:
            yield f"--return_steps may not exceed --rollout ({config.batch.rollout})."
