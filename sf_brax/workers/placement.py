"""Which process hosts each component."""

from dataclasses import dataclass

from sf_brax.config.settings import PlacementSettings

BATCHER, LEARNER = "Batcher_0", "LearnerWorker_p0"


def rollout_name(worker: int) -> str:
    return f"RolloutWorker_w{worker}"


def inference_name(index: int) -> str:
    return f"InferenceWorker_p0-w{index}"


def inference_index(placement: PlacementSettings, worker: int) -> int:
    """The inference worker that serves a rollout worker."""
    return worker % placement.policy_workers_per_policy if placement.separate_inference else worker


@dataclass(frozen=True)
class Seat:
    """One process."""

    name: str
    components: tuple[str, ...]


def seats(placement: PlacementSettings) -> list[Seat]:
    """The learner's process is first."""
    result = [Seat("learner", (LEARNER, BATCHER))]
    for worker in range(placement.num_workers):
        inference = () if placement.separate_inference else (inference_name(worker),)
        result.append(Seat(f"sampler{worker}", (*inference, rollout_name(worker))))
    if placement.separate_inference:
        count = placement.policy_workers_per_policy
        result += [Seat(f"inference{k}", (inference_name(k),)) for k in range(count)]
    if placement.serial_mode:
        return [Seat("worker", tuple(name for seat in result for name in seat.components))]
    return result
