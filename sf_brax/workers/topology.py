"""A topology says what one policy's components are called, and which process hosts each."""

from dataclasses import dataclass

from sf_brax.config.settings import PlacementSettings


@dataclass(frozen=True)
class ProcessSpec:
    name: str
    components: tuple[str, ...]


@dataclass(frozen=True)
class Topology:
    """Workers count from 0 within their policy. Their names count on across the policies."""

    placement: PlacementSettings
    policy: int = 0

    @property
    def batcher(self) -> str:
        return f"Batcher_{self.policy}"

    @property
    def learner(self) -> str:
        return f"LearnerWorker_p{self.policy}"

    def rollout(self, worker: int) -> str:
        return f"RolloutWorker_w{self.policy * self.placement.num_workers + worker}"

    def inference(self, index: int) -> str:
        return f"InferenceWorker_p{self.policy}-w{index}"

    def inference_index(self, worker: int) -> int:
        """Return the inference worker that serves a rollout worker."""
        placement = self.placement
        return (
            worker % placement.policy_workers_per_policy if placement.separate_inference else worker
        )

    def processes(self) -> list[ProcessSpec]:
        """List the processes, the learner's first."""
        placement, specs = self.placement, [ProcessSpec("learner", (self.learner, self.batcher))]
        for worker in range(placement.num_workers):
            inference = () if placement.separate_inference else (self.inference(worker),)
            specs.append(ProcessSpec(f"sampler{worker}", (*inference, self.rollout(worker))))
        if placement.separate_inference:
            count = placement.policy_workers_per_policy
            specs += [ProcessSpec(f"inference{k}", (self.inference(k),)) for k in range(count)]
        if placement.serial_mode:
            everyone = tuple(name for spec in specs for name in spec.components)
            return [ProcessSpec("worker", everyone)]
        return specs
