"""Rays that also meet height fields and cylinders, which MJX's pass through."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco.mjx._src.ray import ray as _by_mjx

from sf_brax.physics import terrain
from sf_brax.physics.colliders.table import CYLINDER, HFIELD
from sf_brax.physics.geometry import TINY, Geom, dot, greater, lesser

RANGEFINDER = int(mujoco.mjtSensor.mjSENS_RANGEFINDER)


def with_a_material(m: Any) -> Any:
    """Give the model a material, since MJX's rays look one up even if it has none."""
    return m if m.mat_rgba.size else m.replace(mat_rgba=jnp.ones((1, 4)))


def _cylinder(size: Array, start: Array, direction: Array) -> Array:
    a, b = greater(dot(direction[:2], direction[:2]), TINY), dot(start[:2], direction[:2])
    square = b * b - a * (dot(start[:2], start[:2]) - size[0] ** 2)
    wall = (np.array([-1.0, 1.0]) * jnp.sqrt(greater(square, 0.0)) - b) / a
    rising = jnp.where(abs(direction[2]) > TINY, direction[2], TINY)
    caps = (np.array([-1.0, 1.0]) * size[1] - start[2]) / rising
    enters, leaves = greater(wall[0], caps.min()), lesser(wall[1], caps.max())
    hits = (square >= 0) & (enters <= leaves) & (leaves >= 0)
    return jnp.where(hits, jnp.where(enters >= 0, enters, leaves), jnp.inf)


def ray(
    m: Any,
    d: Any,
    pnt: Array,
    vec: Array,
    geomgroup: Sequence[int] = (),
    flg_static: bool = True,
    bodyexclude: Any = -1,
) -> tuple[Array, Array]:
    """Return the distance to the nearest geom and its number, or -1 for both, as `mjx.ray` does."""
    m = with_a_material(m)
    nearest, which = _by_mjx(m, d, pnt, vec, geomgroup, flg_static, bodyexclude)
    nearest = jnp.where(nearest < 0, jnp.inf, nearest)
    seen = np.isin(m.geom_type, (HFIELD, CYLINDER)) & ~np.isin(m.geom_bodyid, bodyexclude)
    seen &= flg_static | (m.body_weldid[m.geom_bodyid] != 0)
    if len(geomgroup):
        seen &= np.array(geomgroup, bool)[np.clip(m.geom_group, 0, len(geomgroup) - 1)]
    opacity = jnp.where(m.geom_matid < 0, m.geom_rgba[:, 3], m.mat_rgba[m.geom_matid, 3])
    for k in np.flatnonzero(seen):
        geom = Geom(d.geom_xpos[k], d.geom_xmat[k], m.geom_size[k])
        cast: Callable[[Array, Array], Array] = functools.partial(_cylinder, geom.size)
        if m.geom_type[k] == HFIELD:
            cast = functools.partial(terrain.ray, terrain.Terrain.of(m, int(k)))
        dist = cast(geom.local(pnt), vec @ geom.mat)
        wins = (opacity[k] != 0) & (dist < nearest)
        nearest, which = jnp.where(wins, dist, nearest), jnp.where(wins, k, which)
    return jnp.where(jnp.isinf(nearest), -1.0, nearest), which


def with_rangefinders(m: Any, d: Any) -> Any:
    """Read the rangefinders on sites that give one distance, in place of MJX's own rays."""
    ours = (m.sensor_type == RANGEFINDER) & (m.sensor_objtype == mujoco.mjtObj.mjOBJ_SITE.value)
    (sensors,) = np.nonzero(ours & (m.sensor_dim == 1))
    bodies = m.site_bodyid[m.sensor_objid[sensors]]
    for body in np.unique(bodies):
        own = sensors[bodies == body]
        sites, cutoff = m.sensor_objid[own], m.sensor_cutoff[own]
        cast = functools.partial(ray, m, d, bodyexclude=int(body))
        dist, _ = jax.vmap(cast)(d.site_xpos[sites], d.site_xmat[sites, :, 2])
        dist = jnp.where(cutoff > 0, lesser(dist, cutoff), dist)
        d = d.replace(sensordata=d.sensordata.at[m.sensor_adr[own]].set(dist))
    return d
