"""The settings that choose an env."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sf_brax.config.option import option
from sf_brax.config.task_record import TaskRecord

BRAX_PIPELINES = ("spring", "positional", "generalized", "mjx")
OWN_PIPELINE = "own"  # whatever physics a user's or a Gymnasium env chooses itself
PIPELINES = (*BRAX_PIPELINES, "warp", OWN_PIPELINE)
OWN_TIME_LIMIT = 2**24  # as an episode's length: leave the limit to a Gymnasium env
PHYSICS = ("sf_brax", "mjx")
IN_MUJOCO = "mujoco"  # as an evaluation's physics
ENGINES = ("auto", "fused", "xla")


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """Env"""

    TRAITS: ClassVar[dict[str, Any]] = {"shareable": True}

    env: str = option(
        "",
        "A Brax env such as walker2d, a Playground env such as CheetahRun, a robot as "
        "velocity:robot.urdf (or motion:, recover:, lift:) or task.toml, your own module:Class or "
        "file.py:Class, or gymnasium:ID",
    )
    pipeline: str = option(
        "positional",
        "Physics pipeline (`sf-brax envs` lists each env's default). own is your own env's choice",
        choices=PIPELINES,
    )
    env_engine: str = option("auto", "auto is fused where that works, else XLA", choices=ENGINES)
    env_agents: int = option(2048, "Parallel envs (num_envs) per rollout worker", low=1, high=2**24)
    episode_length: int = option(1000, "Time limit, in env steps", low=1, high=2**24)
    stagger_episodes: bool = option(
        False,
        "Cut the agents' first episodes at different times, so that a batch sees all parts of one",
        learning=True,
        in_sample_factory="ignored",
    )
    practice_frames: int = option(
        0,
        "Restart seven agents in eight this often, for a task that is decided early (0: never)",
        low=0,
        learning=True,
        in_sample_factory="ignored",
    )
    action_repeat: int = option(
        1,
        "Env steps per action (frame skip). A task's decimation is its control.substeps",
        low=1,
        high=1000,
    )
    env_kwargs: str = option(
        "{}",
        "A JSON object of a task's settings (reward weights, command ranges, PD gains, latency, "
        "domain randomization), Playground's config overrides, or the env's arguments",
        is_json=True,
    )
    env_schedule: str = option(
        "{}",
        "A curriculum: settings that change with the frames, such as "
        """'{"name": [[0, 0.0], [1e7, 0.5]]}'""",
        is_json=True,
        is_name=True,
        in_sample_factory="refused",
    )
    env_folder: str = option(
        "", "Working folder for your own env's imports and files (default: the first command's)"
    )
    clamp_actions: bool = option(False, "Clip actions to [-1, 1]")
    action_gain: tuple[float, ...] = option(
        (),
        "Factors on the policy's outputs, after any clamp: one, or one for each action",
        above=0,
        high=1000,
        in_sample_factory="refused",
    )
    clamp_rew_obs: bool = option(False, "Clip rewards and observations to [-100, 100]")
    domain_randomization: bool = option(
        False,
        "Use Playground's domain randomization for the env. A task always has its own: see its "
        "random.* settings",
    )
    domain_randomizer: str = option(
        "", "Domain randomization by your function, as file.py:name or module:name"
    )
    physics: str = option(
        "sf_brax", "What an env's calls of MJX run: our step, or stock MJX's", choices=PHYSICS
    )
    accept_physics_differences: bool = option(
        False, "Run your own MJX env even where its physics is not C MuJoCo's"
    )
    contact_budget: int = option(
        0,
        "Pairs of geoms of one kind, the ground aside, that may touch at once (0: the model's "
        "max_geom_pairs, or 8)",
        low=0,
        high=64,
    )
    actor_obs: tuple[str, ...] = option(
        (),
        "The groups of observations that the actor reads (default: all but privileged_state)",
        is_name=True,
    )
    critic_obs: tuple[str, ...] = option(
        (),
        "Those that an asymmetric critic reads (default: privileged_state, or the actor's)",
        is_name=True,
    )
    task: TaskRecord | None = None  # no flag sets it: the user's files do, or a checkpoint
