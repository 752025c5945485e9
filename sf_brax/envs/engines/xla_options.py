"""XLA compiles an env's step free of deadlocks, and quickly where it runs only a few times."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import jax
from jax._src.interpreters import mlir
from jax._src.lax import linalg

# XLA refuses an option that it does not know, and lost its older, quicker emitters during 0.11.
_OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
QUICK_TO_COMPILE = MappingProxyType({"xla_backend_optimization_level": 0, **_OLD_EMITTERS})


def _matrix_by_matrix(primitive: Any, stock_rule: Callable[..., Any]) -> Callable[..., Any]:
    def rule(context: Any, *operands: Any, **params: Any) -> Any:
        if max(operand.ndim for operand in context.avals_in) <= 2:
            return stock_rule(context, *operands, **params)

        def loop(*batches: Any) -> Any:
            return jax.lax.map(lambda one: primitive.bind(*one, **params), batches)

        return mlir.lower_fun(loop, primitive.multiple_results)(context, *operands)

    return rule


def _platform() -> str:
    """Name the platform that a function will run on. `jax.default_device` is a device or a name."""
    device = jax.config.values["jax_default_device"]
    return str(getattr(device, "platform", device) or jax.default_backend())


def lower(function: Callable[..., Any], *examples: Any) -> Any:
    """Do `jit(function).lower(*examples)`, but on the CPU give each call of LAPACK one matrix.

    From jaxlib 0.10, a batched call blocks a thread of XLA's pool until the others have done its
    parts. As many calls at once as there are cores wait for ever, and MJX makes two.
    """
    traced = jax.jit(function).trace(*examples)
    if jax.__version_info__ < (0, 10) or _platform() != "cpu":
        return traced.lower()
    rules: Any = tuple(
        (primitive, _matrix_by_matrix(primitive, entry.rule))
        for primitive, entry in mlir._platform_specific_lowerings["cpu"].items()
        if primitive is getattr(linalg, f"{primitive.name}_p", None)
    )
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=rules))
