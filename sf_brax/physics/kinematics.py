"""Forward kinematics, as MuJoCo's `mj_kinematics`.

All joints' own motions are found at once, and only their composition goes level by level. So the
trace is a fraction of MJX's, and a first start is mostly spent on tracing and compiling.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco.mjx import JointType

from sf_brax.physics.geometry import dot, unit
from sf_brax.physics.pairs import Indices

_UNTURNED = np.array([1, 0, 0, 0], np.float32)
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3))  # [a, b, a x b]


def _hamilton() -> Any:
    """Return `[p, q, p * q]`, the product of quaternions."""
    table = np.zeros((4, 4, 4), np.float32)
    table[0], table[:, 0], table[1:, 1:, 0] = np.eye(4), np.eye(4), -np.eye(3)
    table[1:, 1:, 1:] = _CROSS
    return table


def _rodrigues() -> Any:
    """Return what each `q[a] * 2 * q[1 + b]` adds to the identity, as `[a, b, row, column]`."""
    table, eye = np.zeros((4, 3, 3, 3), np.float32), np.eye(3)
    table[0] = _CROSS.swapaxes(1, 2)
    for a, b in zip(*np.triu_indices(3), strict=True):
        outer = np.outer(eye[a], eye[b])
        table[1 + a, b] = outer - eye if a == b else outer + outer.T
    return table


_HAMILTON, _RODRIGUES = _hamilton(), _rodrigues()


def _product(p: Array, q: Array) -> Array:
    return dot(jnp.tensordot(q, _HAMILTON.transpose(1, 2, 0), 1), p[:, None])


def _matrix(q: Array) -> Array:
    products = q[..., None] * (2 * q[:, None, 1:])
    return jnp.tensordot(products, _RODRIGUES) + np.eye(3, dtype=np.float32)


def _turned(matrix: Array, vector: Array) -> Array:
    return dot(matrix, vector[:, None])


class _Frames(NamedTuple):
    """A body has a frame after each of its joints, or else one. Parents come first."""

    parent: Indices
    joint: Indices  # -1 for none
    placed: Indices  # the body whose offset comes before the joint, or the world's, which is none
    of_body: Indices

    @classmethod
    def of(cls, m: Any) -> "_Frames":
        rows, of_body = [(0, -1, 0)], [0]
        for body in range(1, m.nbody):
            parent, placed = of_body[m.body_parentid[body]], body
            for joint in np.flatnonzero(m.jnt_bodyid == body).tolist() or [-1]:
                is_free = joint >= 0 and m.jnt_type[joint] == JointType.FREE
                rows.append((parent, joint, 0 if is_free else placed))
                parent, placed = len(rows) - 1, 0
            of_body.append(parent)
        parents, joints, bodies = np.array(rows).T
        return cls(parents, joints, bodies, np.array(of_body))

    def composed(self, after: Callable[[Array, Array], Array], own: Array) -> Array:
        """Apply `after(the parent's result, own)` down the tree."""
        levels, results = [np.zeros(1, int)], [own[:1]]
        while len(level := 1 + np.flatnonzero(np.isin(self.parent[1:], levels[-1]))):
            parents = results[-1][np.searchsorted(levels[-1], self.parent[level])]
            results.append(after(parents, own[level]) if len(levels) > 1 else own[level])
            levels.append(level)
        return jnp.concatenate(results)[np.argsort(np.concatenate(levels))]


def _joint_motions(m: Any, qpos: Array) -> tuple[Array, Array, Array]:
    """Return `qpos` with unit quaternions, and each joint's shift and turn. The last are none."""
    shift, turn = jnp.zeros((m.njnt + 1, 3)), jnp.tile(_UNTURNED, (m.njnt + 1, 1))
    for kind in np.unique(m.jnt_type):
        joints = np.flatnonzero(m.jnt_type == kind)
        first, axis = np.array(m.jnt_qposadr)[joints, None], m.jnt_axis[joints]
        if kind == JointType.SLIDE:
            shift = shift.at[joints].set(axis * (qpos - m.qpos0)[first])
        elif kind == JointType.HINGE:
            half = (qpos - m.qpos0)[first] / 2
            turn = turn.at[joints].set(jnp.hstack([jnp.cos(half), axis * jnp.sin(half)]))
        else:
            if kind == JointType.FREE:
                shift, first = shift.at[joints].set(qpos[first + np.arange(3)]), first + 3
            quats = unit(qpos[first + np.arange(4)], _UNTURNED)[0]
            qpos, turn = qpos.at[first + np.arange(4)].set(quats), turn.at[joints].set(quats)
    return qpos, shift, turn


def _offsets(m: Any, d: Any) -> tuple[Array, Array]:
    """Return each body's place and turn in its parent."""
    pos, quat = jnp.asarray(m.body_pos).at[0].set(0), jnp.asarray(m.body_quat).at[0].set(_UNTURNED)
    if not len(moved := np.flatnonzero(m.body_mocapid >= 0)):
        return pos, quat
    return pos.at[moved].set(d.mocap_pos), quat.at[moved].set(unit(d.mocap_quat, _UNTURNED)[0])


def kinematics(m: Any, d: Any) -> Any:
    frames, (qpos, shift, turn) = _Frames.of(m), _joint_motions(m, d.qpos)
    is_free = np.append(m.jnt_type == JointType.FREE, False)[frames.joint, None]
    pivot = jnp.where(is_free, 0, jnp.pad(m.jnt_pos, ((0, 1), (0, 0)))[frames.joint])
    shift, turn = shift[frames.joint], turn[frames.joint]
    pos, quat = (x[frames.placed] for x in _offsets(m, d))
    offset = _matrix(quat)
    quats = frames.composed(_product, _product(quat, turn))
    mats = _matrix(quats)
    above = mats[frames.parent]
    moved = pos + _turned(offset, shift + pivot - _turned(_matrix(turn), pivot))
    places = frames.composed(jnp.add, _turned(above, moved))
    anchors = places[frames.parent] + _turned(above, pos + _turned(offset, pivot))
    joints = np.flatnonzero(frames.joint >= 0)
    axes = _turned(above[joints], _turned(offset[joints], m.jnt_axis))
    xpos, xmat = places[frames.of_body], mats[frames.of_body]

    def in_world(bodies: Any, pos: Array, quat: Array) -> tuple[Array, Array]:
        return xpos[bodies] + _turned(xmat[bodies], pos), xmat[bodies] @ _matrix(quat)

    xipos, ximat = in_world(np.arange(m.nbody), m.body_ipos, m.body_iquat)
    geom_xpos, geom_xmat = in_world(m.geom_bodyid, m.geom_pos, m.geom_quat)
    site_xpos, site_xmat = in_world(m.site_bodyid, m.site_pos, m.site_quat)
    return d.replace(
        qpos=qpos,
        xanchor=jnp.where(is_free, places, anchors)[joints],
        xaxis=axes,
        xpos=xpos,
        xquat=quats[frames.of_body],
        xmat=xmat,
        xipos=xipos,
        ximat=ximat,
        geom_xpos=geom_xpos,
        geom_xmat=geom_xmat,
        site_xpos=site_xpos,
        site_xmat=site_xmat,
    )
