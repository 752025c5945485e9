"""APPO's spec sizes its batches. Its flags are Sample Factory's, and its presets the envs'."""

from collections.abc import Collection, Iterator

from sf_brax.config.settings import OPTIONS, Config, Values
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.nn.layout import Layout
from sf_brax.settings.algorithm import MAX_SGD_STEPS, AlgorithmSpec


def _minibatches(values: Values, samples: int, is_chosen: bool) -> int:
    """Return the number that was chosen, or else the largest up to the preset's that fits."""
    counts = [values["num_batches_per_epoch"]]
    if not is_chosen:
        counts += range(counts[0] - 1, 0, -1)
    if values["use_rnn"]:  # first those that cut no sequence
        steps = values["recurrence"] if values["recurrence"] > 0 else values["rollout"]
        counts.sort(key=lambda n: samples % (n * steps) > 0)
    for count in counts:
        if samples % count == 0 and samples // count > 1:
            return int(count)
    raise UsageError(
        f"A rollout of all agents has {samples:,} samples, which do not split into {counts[0]} "
        "equal minibatches of at least 2. Change --num_batches_per_epoch, --env_agents or "
        "--rollout."
    )


class Spec(AlgorithmSpec):
    learner = "sf_brax.algorithms.ppo.algorithm:PPO"
    refuses_other_flags = False

    def batch_sizes(self, values: Values, samples: int, chosen: Collection[str]) -> Values:
        """Unless both sizes were chosen, one update trains on one rollout of all agents."""
        sizes, has_count = {"update_frames": 0}, "num_batches_per_epoch" in chosen
        if "batch_size" not in chosen:
            count = _minibatches(values, samples, has_count)
            sizes.update(num_batches_per_epoch=count, batch_size=samples // count)
        elif not has_count and samples % values["batch_size"] == 0:
            count = samples // values["batch_size"]
            sizes.update(num_batches_per_epoch=OPTIONS["num_batches_per_epoch"].parse(count))
        return sizes

    def problems(self, config: Config) -> Iterator[str]:
        batch, placement = config.batch, config.placement
        if batch.sgd_steps > MAX_SGD_STEPS:
            yield (
                f"--num_epochs x --num_batches_per_epoch is {batch.sgd_steps:,}, and may be at "
                f"most {MAX_SGD_STEPS:,}."
            )
        updates_per_rollout = -(-config.samples_per_rollout // batch.samples)
        lag = (placement.num_batches_to_accumulate - 1) * updates_per_rollout * batch.sgd_steps
        if placement.async_rl and placement.max_policy_lag <= lag:
            yield (
                f"Samples are up to {lag:,} SGD steps old with these batches, so "
                f"--max_policy_lag={placement.max_policy_lag} would discard them. Raise it, or "
                "pass --async_rl=False."
            )

    def learner_bytes(self, config: Config, shape: EnvShape) -> int:
        layout = Layout.of(config.model, shape)
        per_sample = layout.input_size + shape.obs_size + 5 * layout.policy_size + 16
        if config.batch.shuffle_minibatches:  # a second table, and each epoch's order
            per_sample += 2 * layout.policy_size + 8 + 2 * config.batch.num_epochs
        return 4 * per_sample * config.batch.samples
