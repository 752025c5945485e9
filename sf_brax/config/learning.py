"""A preset decides these settings of learning. Their defaults are the reference's."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from sf_brax.config.option import option
from sf_brax.config.reference import anchored
from sf_brax.config.registry import (
    ACTIVATIONS,
    ALGORITHMS,
    APPO,
    BEST_ALGORITHM,
    CORES,
    NORM_LAYERS,
    REPLAY,
)

T = TypeVar("T")
_LEARNING = {"learning": True, "shareable": True}


def _appo(default: T, help: str, **traits: Any) -> T:
    """Make an option that only APPO has."""
    return option(default, help, only_for=APPO, **traits)


def _anchor(settings: object, name: str) -> None:
    """Make a setting that names the user's code mean the same from any folder. Empty is none."""
    value = getattr(settings, name)
    object.__setattr__(settings, name, anchored(f"--{name}", value) if value else None)


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    """Batches"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING

    rollout: int = option(32, "Steps per env in a rollout (num_steps_per_env)", low=1, high=4096)
    batch_size: int = option(32768, "Samples per minibatch (follows the agents if not set)", low=2)
    num_batches_per_epoch: int = _appo(
        2, "Minibatches per update (num_mini_batches)", low=1, high=4096
    )
    num_epochs: int = _appo(5, "Learning epochs over each batch", low=1, high=1000)
    shuffle_minibatches: bool = _appo(False, "Shuffle the samples before each epoch")
    recurrence: int = _appo(
        -1, "Steps that --use_rnn backpropagates through (-1: the rollout)", low=-1, high=4096
    )
    update_frames: int = option(
        0,
        "New frames in each update with a replay buffer (default: a rollout of all agents)",
        low=0,
        only_for=REPLAY,
        in_sample_factory="refused",
    )

    @property
    def samples(self) -> int:
        """The number of frames in an update."""
        return self.update_frames or self.batch_size * self.num_batches_per_epoch

    @property
    def trajectories(self) -> int:
        return self.samples // self.rollout

    @property
    def sgd_steps(self) -> int:
        return self.num_epochs * self.num_batches_per_epoch


@dataclass(frozen=True, kw_only=True)
class ReturnSettings:
    """Returns"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING

    gamma: float = option(0.99, "Discount factor", low=0, high=1)
    gae_lambda: float = _appo(
        0.95, "Lambda of generalised advantage estimation (GAE)", low=0, high=1
    )
    reward_scale: float = option(0.01, "Factor on rewards", above=0, high=1e6)
    reward_clip: float = option(1000.0, "Bound on scaled rewards", above=0)
    value_bootstrap: bool = option(True, "At a time limit, add the final observation's value")
    with_vtrace: bool = _appo(False, "Correct returns for policy lag by V-trace, in place of GAE")
    vtrace_rho: float = _appo(
        1.0, "V-trace's bound on the ratios that weight errors", above=0, needs="with_vtrace"
    )
    vtrace_c: float = _appo(
        1.0, "V-trace's bound on the ratios that pass errors back", low=0, needs="with_vtrace"
    )


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    """Loss"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING

    algo: str = option(
        APPO,
        "The algorithm. auto takes whichever learns this env sooner",
        choices=(*ALGORITHMS, BEST_ALGORITHM),
        learning=False,
        in_sample_factory="refused",
    )
    ppo_clip_ratio: float = _appo(
        0.2, "PPO's clip range: ratios are clipped to [1/(1+x), 1+x]", above=0
    )
    ppo_clip_value: float = _appo(1.0, "Bound on a value's change in one update", above=0)
    value_loss_coeff: float = _appo(2.0, "Weight of the value loss", low=0)
    exploration_loss_coeff: float = _appo(0.0, "Weight of the entropy bonus (entropy_coef)", low=0)
    kl_loss_coeff: float = _appo(0.0, "Weight of the KL penalty", low=0)
    extra_loss: str | None = _appo(
        None, "Your own term: file.py:function or module:function", in_sample_factory="refused"
    )

    def __post_init__(self) -> None:
        _anchor(self, "extra_loss")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """Replay buffer"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING | {
        "only_for": REPLAY,
        "in_sample_factory": "refused",
    }

    updates_per_frame: float = option(1.0, "The critics' SGD steps for each frame", above=0)
    replay_size: int = option(1_000_000, "Frames in the replay buffer", low=1)
    replay_warmup: int = option(1000, "Frames that it must hold before learning starts", low=0)
    return_steps: int = option(1, "Rewards that are summed before the bootstrap", low=1, high=64)

    def sgd_steps(self, frames: int) -> int:
        """Count an update's steps. The number is fixed, so a CUDA graph can hold them."""
        return round(frames * self.updates_per_frame)


@dataclass(frozen=True, kw_only=True)
class OptimiserSettings:
    """Optimiser"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING

    learning_rate: float = option(3e-4, "The learning rate, or its first value", low=0, high=10)
    lr_schedule: str = _appo(
        "kl_adaptive_epoch",
        "When the learning rate adapts to the KL divergence",
        choices=("constant", "kl_adaptive_epoch", "kl_adaptive_minibatch"),
    )
    lr_schedule_kl_threshold: float = _appo(
        0.008, "The KL divergence to aim for (desired_kl)", above=0
    )
    lr_adaptive_min: float = _appo(1e-6, "Lowest adaptive rate", above=0, high=10)
    lr_adaptive_max: float = _appo(2e-3, "Highest adaptive rate", above=0, high=10)
    anneal_half_life: int = option(
        0,
        "Frames in which the learning rate and the entropy bonus halve, down to a tenth (0: never)",
        low=0,
        in_sample_factory="refused",
    )
    with_soap: bool = option(
        False,
        "Run Adam in the eigenbasis of each layer's gradients",
        in_sample_factory="refused",
    )
    adam_beta1: float = option(0.9, "Decay of Adam's first moment", low=0, below=1)
    adam_beta2: float = option(0.999, "Decay of Adam's second moment", low=0, below=1)
    adam_eps: float = option(1e-6, "Adam's epsilon", low=1e-20)
    max_grad_norm: float = option(1.0, "Gradient clipping: the largest norm (0: none)", low=0)
    max_stddev: float = _appo(
        0.0, "Bound on the action noise's learned standard deviation (0: none)", low=0
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Model"""

    TRAITS: ClassVar[dict[str, Any]] = _LEARNING

    encoder_mlp_layers: tuple[int, ...] = option(
        (256, 128, 64), "Widths of the hidden layers", low=1, high=16384
    )
    decoder_mlp_layers: tuple[int, ...] = option((), "Further widths", low=1, high=16384)
    nonlinearity: str = option("elu", "Activation", choices=tuple(ACTIVATIONS))
    norm_layer: str = option(
        "none",
        "Before each activation",
        choices=("none", *NORM_LAYERS),
        in_sample_factory="refused",
    )
    actor_critic_share_weights: bool = _appo(True, "One network, unless the critic sees more")
    critic_mlp_layers: tuple[int, ...] = option(
        (),
        "Widths of an encoder of the critic's own (default: the actor's)",
        low=1,
        high=16384,
        in_sample_factory="refused",
    )
    custom_encoder: str | None = _appo(
        None, "Your own encoder: file.py:Class or module:Class", in_sample_factory="refused"
    )
    use_rnn: bool = _appo(False, "Put a recurrent core between the encoder and the decoder")
    rnn_type: str = _appo("gru", "The recurrent cell", choices=tuple(CORES), needs="use_rnn")
    rnn_size: int = _appo(512, "Width of the core", low=1, high=16384, needs="use_rnn")
    rnn_num_layers: int = _appo(1, "Layers of the core", low=1, high=16, needs="use_rnn")
    adaptive_stddev: bool = _appo(False, "Let the actions' deviations depend on the observation")
    tanh_actions: bool = option(
        False,
        "Put sampled actions through a tanh. Only an algorithm that needs it sets it",
        in_sample_factory="refused",
    )
    symmetry: bool = _appo(
        False,
        "Tie the weights, so that the policy treats the robot's left and right alike",
        in_sample_factory="refused",
    )
    normalize_input: bool = option(True, "Observation normalization, by running statistics")
    normalize_returns: bool = _appo(True, "Standardise returns by running statistics")
    obs_subtract_mean: float = option(0.0, "Subtracted from observations first")
    obs_scale: float = option(1.0, "Divides observations next", low=1e-9)
    initial_stddev: float = option(
        1.0,
        "Standard deviation of the action noise at the start (init_noise_std)",
        low=1e-4,
        high=1e4,
    )
    continuous_tanh_scale: float = _appo(0.0, "If s > 0, a mean m becomes s*tanh(m/s)", low=0)
    policy_initialization: str = option(
        "torch_default",
        "How the weights are initialised",
        choices=("torch_default", "orthogonal", "xavier_uniform"),
    )
    policy_init_gain: float = option(1.0, "Gain of orthogonal and xavier_uniform", above=0)

    def __post_init__(self) -> None:
        _anchor(self, "custom_encoder")

    @property
    def is_tied(self) -> bool:
        return self.symmetry and not (self.custom_encoder or self.obs_subtract_mean)

    def towers(self, privileged_size: int) -> int:
        """Return 1 if the actor and the critic share their weights, else 2."""
        apart = privileged_size or self.critic_mlp_layers or self.tanh_actions
        return 2 if apart or not self.actor_critic_share_weights else 1
