"""A model for each episode, which a randomiser draws from a key in the state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from mujoco import mjx

from sf_brax.config import reference
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

# Takes a model and a key per agent. Gives the batched model, and which of its arrays have a batch.
Randomiser = Callable[[Any, jax.Array], tuple[Any, Any]]
MODEL_KEY, _FLAG = ".model_key", "--domain_randomizer"


@jax.tree_util.register_pytree_with_keys_class
class WithModel:
    """A state with one more field, which stands for this episode's model in two words."""

    def __init__(self, inner: Any, model_key: Any) -> None:
        self.inner, self.model_key = inner, model_key

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        fields, tree = jax.tree.flatten_with_path(self.inner, lambda node: node is not self.inner)
        own = jax.tree_util.GetAttrKey("model_key"), self.model_key
        return [*((path[0], value) for path, value in fields), own], tree

    @classmethod
    def tree_unflatten(cls, tree: Any, fields: Any) -> "WithModel":
        return cls(tree.unflatten(fields[:-1]), fields[-1])


def named_randomiser(spec: EnvSpec) -> Randomiser | None:
    """Return the user's randomiser, if any. Whatever it does wrong becomes a `UsageError`."""
    if not spec.randomiser:
        return None
    with reference.working_in(spec.folder):
        function = reference.load(_FLAG, spec.randomiser)

    def randomise(model: Any, keys: jax.Array) -> tuple[Any, Any]:
        try:
            with reference.working_in(spec.folder):
                result = function(model, keys)
        except Exception as error:
            raise UsageError(
                f"{_FLAG}: calling it as (model, keys) failed with {reference.described(error)}."
            ) from error
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and all(isinstance(part, mjx.Model) for part in result)):
            raise UsageError(
                f"{_FLAG} must return two models: one with a row for each key in the arrays that "
                "it draws, and one with 0 for those arrays and None for the others."
            )
        return result[0], result[1]

    return randomise


def _model_names(env: Any) -> list[str]:
    """Name the attributes that hold the env's model."""
    models = {name: x for name, x in vars(env).items() if isinstance(x, mjx.Model)}
    main = [getattr(env, name, None) for name in ("mjx_model", "sys")] + [*models.values()]
    for model in main:
        if names := [name for name, x in models.items() if x is model]:
            return names
    raise UsageError(
        f"{_FLAG}: the env has no model to randomise. Keep the result of mjx.put_model in an "
        "attribute, and read that in reset() and step()."
    )


@contextlib.contextmanager
def drawn_model(env: Any, randomiser: Randomiser, key: jax.Array) -> Iterator[None]:
    """Give the env the key's model meanwhile. Drawing it costs far less than a physics step."""
    names = _model_names(env)
    stock = vars(env)[names[0]]
    models, axes = randomiser(stock, key[None])
    try:
        model = jax.tree.map(lambda x, axis: x if axis is None else x.squeeze(axis), models, axes)
    except ValueError as error:
        raise UsageError(f"{_FLAG}: its arrays do not have the axes it names: {error}") from error
    vars(env).update(dict.fromkeys(names, model))
    try:
        yield
    finally:
        vars(env).update(dict.fromkeys(names, stock))
