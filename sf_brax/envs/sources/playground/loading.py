"""The loader builds a Playground env, and adapts it to our engines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sf_brax import extras
from sf_brax.envs.arguments import Constants
from sf_brax.envs.libraries import allow_old_clip
from sf_brax.envs.sources import configs
from sf_brax.envs.sources.playground import assets, mirrors
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError


def stock_env(spec: EnvSpec, impl: str, inputs: Constants | None = None) -> Any:
    """Build Playground's own env, with the spec's overrides, on MJX's `jax` or `warp`."""
    import mujoco
    from mujoco_playground import registry
    from mujoco_playground._src.manipulation.franka_emika_panda_robotiq import push_cube
    from mujoco_playground._src.manipulation.leap_hand import reorient

    for module in (push_cube, reorient):
        allow_old_clip(module)
    # Reacher compares versions as text, so it takes MuJoCo 3.10 and later for older than 3.3.
    if not hasattr(mujoco.MjSpec, "find_body"):
        mujoco.MjSpec.find_body = mujoco.MjSpec.body
    config = registry.get_default_config(spec.name)
    if impl != "jax" and "impl" not in config:
        raise UsageError(f"Playground's {spec.name} cannot run on Warp. Use --pipeline=mjx.")
    given = configs.checked(spec.name, spec.kwargs, config.to_dict())
    settings = (inputs or Constants()).arguments(configs.defaults_of(config), given)
    changes = {name: settings[name] for name in given}
    changes |= configs.ours(config, impl, spec.action_repeat)
    configs.apply(config, settings | changes)
    with assets.provided(spec.name):  # some envs write to their config, and then apply overrides
        env = registry.load(spec.name, config, changes)
    if impl == "warp":
        env._mjx_model = _with_typed_masks(env._mjx_model)
    mirrors.add_mirror(spec.name, env)
    return env


def _with_typed_masks(model: Any) -> Any:
    """Type the bits in which MuJoCo 4.2 keeps its kinds of sensor: JAX refuses an int past 31."""
    fields = vars(model._impl).items()
    wide = {name: np.int64(x) for name, x in fields if isinstance(x, int) and x >= 2**31}
    return model.replace(_impl=model._impl.replace(**wide))


def randomiser_of(name: str) -> Callable[[Any, Any], Any]:
    from mujoco_playground import registry

    if not (theirs := registry.get_domain_randomizer(name)):
        raise UsageError(f"Playground has no domain randomization for {name}.")

    def randomise(model: Any, keys: Any) -> Any:
        with assets.provided(name):  # the hands' randomisers load their env once more
            return theirs(model, keys)

    return randomise


def adapted(spec: EnvSpec, inputs: Constants | None = None) -> Any:
    from sf_brax.envs.sources.playground.warp import WarpEnv
    from sf_brax.envs.sources.randomised import named_randomiser
    from sf_brax.envs.sources.thinned import ThinnedEnv

    randomiser = named_randomiser(spec)
    if spec.domain_randomization and not randomiser:
        randomiser = randomiser_of(spec.name)
    if spec.pipeline != "warp":
        return ThinnedEnv(stock_env(spec, "jax", inputs), randomiser)
    on_mjx = ThinnedEnv(stock_env(spec, "jax"), randomiser)
    return WarpEnv(stock_env(spec, "warp", inputs), randomiser, on_mjx)


def load(spec: EnvSpec, inputs: Constants | None = None) -> Any:
    extras.require("playground", spec.name)
    import jax

    if spec.pipeline == "warp" and jax.default_backend() != "gpu":
        raise UsageError(
            "--pipeline=warp needs an NVIDIA GPU, and JAX sees none. Use --pipeline=mjx, or on a "
            "machine with a GPU run: pip install '.[cuda]'"
        )
    try:
        return adapted(spec, inputs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, UsageError) or not (spec.kwargs or assets.find(spec.name)):
            raise
        given = [f"the settings {spec.kwargs_json}"] if spec.kwargs else []
        given += [f"the assets in {folder}"] if (folder := assets.find(spec.name)) else []
        raise UsageError(
            f"{spec.name} fails with {' and '.join(given)}: {type(error).__name__}: {error}"
        ) from error
