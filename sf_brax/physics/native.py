"""MJX's `step` and `forward`, answered by C MuJoCo through a callback."""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx

from sf_brax.physics.c_stage import INPUTS, CStage
from sf_brax.physics.variants import change, holder_of

# Of MJX's private arrays, those that envs read and that both lay out alike.
_PRIVATE = ("cinert", "cacc", "cfrc_int", "cfrc_ext", "subtree_linvel", "subtree_angmom")


def _arrays(m: Any, source: mujoco.MjModel) -> dict[str, Any]:
    """Return, by dotted name, the arrays of MJX's model that C's has too."""
    leaves = {jax.tree_util.keystr(path)[1:]: x for path, x in jax.tree.leaves_with_path(m)}
    known = {field.name for field in dataclasses.fields(mjx.Model)} - {"_impl"}  # Brax adds others
    return {
        path: x
        for path, x in leaves.items()
        if path.partition(".")[0] in known and "_impl" not in path
        if np.size(getattr(*holder_of(source, path), ())) == x.size > 0
    }


def _outputs(d: Any, source: mujoco.MjModel) -> dict[str, Any]:
    """Return C's real outputs by their names in MJX's data, with the time first."""
    theirs = mujoco.MjData(source)
    arrays = {field.name: getattr(d, field.name) for field in dataclasses.fields(d)}
    arrays |= {f"_impl.{name}": getattr(d._impl, name, None) for name in _PRIVATE}
    return {"time": d.time} | {
        path: x
        for path, x in arrays.items()
        if isinstance(x, Array) and path != "time" and jnp.issubdtype(x.dtype, jnp.floating)
        if np.size(getattr(theirs, path.removeprefix("_impl."), ())) == x.size > 0
    }


def in_mujoco(function: str, source: mujoco.MjModel, m: Any, d: Any, into: Any) -> Any:
    """Return `into` with all that C's `function` computes from `m` and `d`. `m` is of `source`."""
    arrays, outputs = _arrays(m, source), _outputs(d, source)
    drawn = {path: x for path, x in arrays.items() if isinstance(x, jax.core.Tracer)}
    fixed = {path: np.asarray(x) for path, x in arrays.items() if path not in drawn}
    base = change(copy.copy(source), fixed)
    names = [path.removeprefix("_impl.") for path in outputs][1:]
    stage = CStage(function, base, {path: x.size for path, x in drawn.items()}, names)
    given = [*(getattr(d, name) for name in INPUTS), *drawn.values()]
    row = jax.pure_callback(
        stage,
        jax.ShapeDtypeStruct((stage.result_size,), np.float32),  # type: ignore[no-untyped-call]
        jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in given]),
        vmap_method="broadcast_all",
    )
    parts = jnp.split(row, np.cumsum([x.size for x in outputs.values()])[:-1])
    pairs = zip(outputs.items(), parts, strict=True)
    new = {k: part.reshape(x.shape).astype(x.dtype) for (k, x), part in pairs}
    private = {k.removeprefix("_impl."): new.pop(k) for k in outputs if k.startswith("_impl.")}
    return into.replace(**new, _impl=into._impl.replace(**private))  # Brax has its own tree_replace
