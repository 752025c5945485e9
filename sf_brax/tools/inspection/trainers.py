"""Each trainer's names for the things that a report is about."""

from collections.abc import Collection
from dataclasses import dataclass

from sf_brax.runs import measures
from sf_brax.tasks import gauges


@dataclass(frozen=True)
class Trainer:
    """A trainer's tags. Where a field lists several, releases differ; the first present is used."""

    name: str
    step: str  # what its steps count
    reward: tuple[str, ...]
    length: tuple[str, ...]
    fps: tuple[str, ...]
    learning_rate: tuple[str, ...]
    others: tuple[str, ...]  # also worth showing unasked
    rate_in_use: str = ""  # after any annealing, where that differs from `learning_rate`
    score: str = "reward"  # what `reward` is, by which runs are ranked

    def main_tags(self, existing: Collection[str]) -> list[str]:
        """Return those of a run's tags that are shown unasked."""
        rate = (self.rate_in_use,) if self.rate_in_use in existing else self.learning_rate
        task = measures.FALLS, *filter(measures.is_measure, existing), *gauges.TAGS
        tags = *self.reward, *self.length, *task, *self.fps, *rate, *self.others
        return [tag for tag in tags if tag in existing]


def _like_sample_factory(name: str) -> Trainer:
    train = "policy_loss value_loss explained_variance entropy kl_divergence action_stddev_mean"
    others = ("eval/episode_reward", *(f"train/{tag}" for tag in train.split()))
    usual = ("reward/reward",), ("len/len",), ("perf/_fps",), ("train/lr",)
    return Trainer(name, "frame", *usual, others, rate_in_use="train/actual_lr")


SF_BRAX = _like_sample_factory("sf_brax")
SAMPLE_FACTORY = _like_sample_factory("Sample Factory")
RSL_RL = Trainer(
    "rsl_rl",
    "iteration",
    reward=("Train/mean_reward",),
    length=("Train/mean_episode_length",),
    fps=("Perf/total_fps",),
    learning_rate=("Loss/learning_rate",),
    others=(
        *("Loss/value_function", "Loss/value", "Loss/surrogate", "Loss/entropy"),
        *("Policy/mean_noise_std", "Policy/mean_std"),
    ),
)
WORLD_MODEL = Trainer(
    "sf_brax world model",
    "step",
    reward=("eval/value_r2",),
    length=(),
    fps=("perf/samples_per_second",),
    learning_rate=("train/lr",),
    others=(
        *("train/loss", "test/loss", "eval/reward_r2", "eval/bc_action_mse"),
        *("eval/latent_rollout_error/h1", "eval/latent_rollout_error/h5"),
        *("eval/latent_variance/encoded", "perf/dataloader_wait_frac"),
    ),
    score="value_r2",
)
UNKNOWN = Trainer("unknown", "step", (), (), (), (), ())
