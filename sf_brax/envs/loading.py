"""The loader builds one agent's JAX env, from any source, on the physics that its spec asks for."""

from typing import Any

from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import quiet, quiet_mujoco
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec


class MjxCaller:
    """A wrapper whose `physics` answers an env's calls of MJX. Other attributes show through."""

    def __init__(self, env: Any, physics: Any) -> None:
        self._env, self.physics = env, physics

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def reset(self, key: Any, *lasting: Any) -> Any:
        with self.physics.standing_in():
            return self._env.reset(key, *lasting)

    def after_episode(self, state: Any, lasting: Any) -> Any:
        with self.physics.standing_in():
            return self._env.after_episode(state, lasting)

    def step(self, state: Any, action: Any) -> Any:
        with self.physics.standing_in():
            return self._env.step(state, action)


def load_env(spec: EnvSpec, inputs: Constants | None = None) -> Any:
    """Build the env. A task calls our physics itself. For any other env, that stands in for MJX."""
    source, inputs = source_of(spec.name), inputs or Constants()
    assert isinstance(source, JaxSource)
    source.import_libraries()
    from sf_brax.physics.seam import physics_for

    with quiet(), quiet_mujoco():
        if spec.task and spec.task.wiring:
            return source.load(spec, inputs)
        physics = physics_for(
            "mjx" if spec.pipeline == "warp" else spec.physics, spec.contact_budget
        )
        with physics.standing_in():  # until a user's file is imported, it may hold either
            env = source.load(spec, inputs)
    return env if inputs.passed is not None else MjxCaller(env, physics)
