"""An arm's forward and inverse kinematics. Bundles ship this file, so it needs only NumPy.

`xp` is `numpy` or `jax.numpy`. Angles are `[..., joint]`. An aim is `[..., 4]`: the place of the
grasp point, and the yaw of the line along which the fingers close. The hand points down.
"""

from typing import Any, NamedTuple

import numpy as np

# These two are shares of the reach. Where the limits keep the hand from pointing down, it tilts,
# and still gets to its place, since a radian of tilt counts as only this far.
_TILT_LENGTH = 0.03
_DAMPING = 0.01
_PULL = 0.05  # of the way to the ready pose, which each step takes if the hand need not move for it


def _solved(matrix: Any, vector: Any, xp: Any) -> Any:
    """Solve a positive definite system by Gauss-Jordan elimination, which any kernel can hold."""
    rows = xp.concatenate([matrix, vector[..., None]], -1)
    for k in range(size := vector.shape[-1]):
        pivot = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
        rows = xp.where(np.arange(size)[:, None] == k, pivot, rows - rows[..., k : k + 1] * pivot)
    return rows[..., -1]


def _least_step(jacobian: Any, error: Any, damping: float, xp: Any) -> Any:
    """Return the damped least-squares solution. The Jacobian is `[..., joint, 6]`."""
    matrix = xp.swapaxes(jacobian, -1, -2) @ jacobian + damping**2 * np.eye(6)
    return (jacobian * _solved(matrix, error, xp)[..., None, :]).sum(-1)


def downwards(yaw: Any, xp: Any = np) -> Any:
    """Return the rotation of a hand that points down."""
    cosine, sine, zero = xp.cos(yaw), xp.sin(yaw), xp.zeros_like(yaw)
    rows = [[cosine, sine, zero], [sine, -cosine, zero], [zero, zero, zero - 1]]
    return xp.stack([xp.stack(row, -1) for row in rows], -2)


class Chain(NamedTuple):
    """A chain is the joints from the base to the hand, placed as they are at the angles `zeros`."""

    anchors: Any  # [joint, 3]
    axes: Any  # [joint, 3]
    slides: Any  # whether each joint slides. The others are hinges
    zeros: Any
    low: Any
    high: Any
    speeds: Any  # no target moves faster
    ready: Any  # the pose
    point: Any  # of the grasp
    frame: Any  # its columns are along the fingers' closing, sideways, and out of the hand
    reach: float

    def walk(self, angles: Any, xp: Any = np) -> tuple[Any, Any, Any, Any]:
        """Return the grasp point, the hand's rotation, and the joints' anchors and axes."""
        turn = xp.broadcast_to(xp.eye(3), (*angles.shape[:-1], 3, 3))
        shift, anchors, axes = xp.zeros((*angles.shape[:-1], 3)), [], []
        for k, (anchor, axis) in enumerate(zip(self.anchors, self.axes, strict=True)):
            angle = (angles[..., k] - self.zeros[k])[..., None]
            anchors.append(turn @ anchor + shift)
            axes.append(turn @ axis)
            if self.slides[k]:
                shift = shift + angle * axes[-1]
                continue
            along, skew = np.outer(axis, axis), np.cross(np.eye(3), axis)
            cosine, sine = xp.cos(angle)[..., None], xp.sin(angle)[..., None]
            turn = turn @ (along + cosine * (np.eye(3) - along) + sine * skew)
            shift = anchors[-1] - turn @ anchor
        point, rotation = turn @ self.point + shift, turn @ self.frame
        return point, rotation, xp.stack(anchors, -2), xp.stack(axes, -2)

    def hand(self, angles: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the grasp point, and the hand's rotation."""
        return self.walk(angles, xp)[:2]

    def towards(self, angles: Any, aim: Any, seconds: float, xp: Any = np) -> Any:
        """Return the angles after one step of differential inverse kinematics."""
        point, rotation, anchors, axes = self.walk(angles, xp)
        hinges, length = np.logical_not(self.slides)[:, None], _TILT_LENGTH * self.reach
        moves = xp.where(hinges, xp.cross(axes, point[..., None, :] - anchors), axes)
        jacobian = xp.concatenate([moves, length * hinges * axes], -1)
        tilt = xp.cross(rotation, downwards(aim[..., 3], xp), axis=-2).sum(-1) / 2
        error = xp.concatenate([aim[..., :3] - point, length * tilt], -1)

        def corrected(step: Any, is_free: Any) -> Any:
            left = error - (jacobian * step[..., None]).sum(-2)
            usable = jacobian * is_free[..., None]
            return step + _least_step(usable, left, _DAMPING * self.reach, xp)

        # The joints that would pass their limits stop there, and the others make up for them.
        step = corrected(_PULL * (self.ready - angles), np.ones(len(self.axes), bool))
        is_free = (angles + step > self.low) & (angles + step < self.high)
        step = corrected(xp.clip(angles + step, self.low, self.high) - angles, is_free)
        haste = xp.max(abs(step) / (self.speeds * seconds), -1, keepdims=True)
        return xp.clip(angles + step / xp.maximum(haste, 1), self.low, self.high)
