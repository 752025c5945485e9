"""A standing pose: knees bent, feet under the hips, soles level, and the weight between them."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.legs import Leg
from sf_brax.robots.skeleton import Floats

_STRAIGHT = 0.98  # a leg that is stretched further cannot lengthen its step
_MARGIN = 0.05  # radians from a limit
_STAY = 0.01  # the pull of each joint towards where it started


def usual_crouch(legs: Sequence[Leg]) -> float:
    if len(legs) > 2:
        return 0.72
    return 0.94 if legs[0].is_flat else 0.85


def stretch(kinematics: KinematicModel, leg: Leg) -> float:
    """Return the distance from the hip to the tip, as a share of the leg's length."""
    span = kinematics.moved(leg.foot, leg.tip) - kinematics.data.xanchor[leg.joints[0]]
    return float(np.hypot(span[0], span[2]) / leg.length)


def is_bent(kinematics: KinematicModel, legs: Sequence[Leg]) -> bool:
    return all(stretch(kinematics, leg) < _STRAIGHT for leg in legs)


def _bent_knee(kinematics: KinematicModel, leg: Leg, crouch: float, forwards: bool) -> float:
    """Bend the knee as its limits allow. If they allow both ways, it points `forwards` or back."""
    knee, bend = kinematics.joints[leg.knee], 2 * np.arccos(crouch)
    room = knee.reference - knee.limits[0], knee.limits[1] - knee.reference
    if min(room) < bend:
        return float(knee.reference + np.sign(room[1] - room[0]) * bend)
    kicks = np.cross(knee.axis, leg.tip - knee.anchor)[0] > 0
    return float(knee.reference + (-bend if kicks == forwards else bend))


def standing_pose(
    kinematics: KinematicModel, legs: Sequence[Leg], start: Floats, crouch: float
) -> Floats:
    """Return `start`, with the legs' joints changed."""
    moving, pose = [k for leg in legs for k in leg.joints], start.copy()
    low, high = np.array([kinematics.joints[k].limits for k in moving]).T
    margin = np.minimum(_MARGIN, (high - low) / 4)
    pose[moving] = kinematics.model.qpos0[moving]
    kinematics.pose(pose)
    for leg in legs:
        if stretch(kinematics, leg) > _STRAIGHT:
            pose[leg.knee] = _bent_knee(kinematics, leg, crouch, forwards=len(legs) == 2)
    first = np.clip(pose[moving], low + margin, high - margin)
    length = np.mean([leg.length for leg in legs])
    hips = np.array([kinematics.joints[leg.joints[0]].anchor for leg in legs])
    wanted = np.array([[x, leg.tip[1], 0] for x, leg in zip(hips[:, 0], legs, strict=True)])
    wanted += [-hips[:, 0].mean(), 0, hips[:, 2].mean() - crouch * length]

    def misses(angles: Floats) -> Floats:
        pose[moving] = angles
        kinematics.pose(pose)
        tips = np.array([kinematics.moved(leg.foot, leg.tip) for leg in legs])
        gaps = (tips - wanted - [kinematics.centre_of_mass()[0], 0, 0]) / length
        tilts = [(kinematics.turn(leg.foot) - np.eye(3)).ravel() for leg in legs if leg.is_flat]
        return np.concatenate([gaps.ravel(), *tilts, _STAY * (angles - first)])

    pose[moving] = least_squares(misses, first, bounds=(low + margin / 2, high - margin / 2)).x
    return pose.round(3) + 0.0
