"""What MuJoCo's `mj_setConst` derives from masses and shapes, for a model whose own changed."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx

from sf_brax.physics import linear
from sf_brax.physics.geometry import dot
from sf_brax.physics.kinematics import kinematics
from sf_brax.physics.pairs import elimination_order, movers

_CAUSES = (
    *("body_mass", "body_inertia", "body_ipos", "body_iquat", "body_pos", "body_quat"),
    *("dof_armature", "jnt_pos", "jnt_axis"),
)


def are_stale(m: Any, source: mujoco.MjModel) -> bool:
    """Return whether `m` may differ from its source model in what the constants follow."""
    arrays = [(getattr(m, name), getattr(source, name)) for name in _CAUSES]
    return any(
        isinstance(x, jax.core.Tracer) or not np.allclose(x, y, 1e-5, 1e-9) for x, y in arrays
    )


def _subtree_masses(m: Any) -> Array:
    below = np.eye(m.nbody, dtype=np.float32)
    for body in reversed(range(1, m.nbody)):
        below[m.body_parentid[body]] += below[body]
    return jnp.asarray(below @ m.body_mass)


def _by_joint(m: Any) -> Any:
    """Return a matrix that averages over a ball's dofs, and over each half of a free joint's."""
    third = (np.arange(m.nv) - m.jnt_dofadr[m.dof_jntid]) // 3
    same = (m.dof_jntid[:, None] == m.dof_jntid) & (third[:, None] == third)
    return np.float32(same / same.sum(1, keepdims=True))


def _squares(x: Array) -> Array:
    return dot(x, x)


def _of_bodies(m: Any, d: Any, root: Array, slides_only: Any) -> Array:
    """Return how readily each body's centre moves and turns, as the mean over three axes."""
    motions = (movers(m)[:, None] * d.cdof.T @ root).mT  # [body, dof, 6], about the tree's centre
    turns, arms = motions[..., :3], d.xipos - d.subtree_com[m.body_rootid]
    moving = _squares(motions[..., 3:] + jnp.cross(turns, arms[:, None])).sum(1) / 3
    moving = jnp.where(slides_only, 1 / jnp.maximum(m.body_mass, mujoco.mjMINVAL), moving)
    return jnp.stack([moving, _squares(turns).sum(1) / 3], 1)


def renewed(m: Any, d: Any, slides_only: Any) -> dict[str, Array]:
    """Return the constants by name. `d` is any data of `m`. MuJoCo treats some bodies apart."""
    d = mjx.tendon(m, mjx.com_pos(m, kinematics(m, d.replace(qpos=m.qpos0))))
    inertia = mjx.full_m(m, mjx.tendon_armature(m, mjx.crb(m, d)))
    root = linear.inverse_root(inertia, elimination_order(m, []))
    dofs = jnp.where(
        slides_only[m.dof_bodyid], 1 / m.body_mass[m.dof_bodyid], _by_joint(m) @ _squares(root)
    )
    return {
        "body_subtreemass": _subtree_masses(m),
        "body_invweight0": _of_bodies(m, d, root, slides_only),
        "dof_invweight0": dofs,
        "tendon_invweight0": _squares(d._impl.ten_J @ root),
    }
