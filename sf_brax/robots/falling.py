"""C MuJoCo puts a robot on the ground: as it lies after a fall, or crouched on its feet."""

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.own_motors import USUAL_STEP
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import HINGE, Floats, quaternion

_SPRAWL, _BIPED_SPRAWL = 2.0, 1.0  # radians from the pose, as a fall begins
_BEND = 2.6  # likewise, in a crouch
_ASIDE = 0.15  # of `_BEND`, for a joint that does not bend the robot ahead
_OVERLAP = 0.003  # metres by which two of its parts may overlap
_LOOK_SECONDS, _LONGEST_FALL = 0.1, 4.0
_RESTING_BASE, _RESTING_JOINT = 0.1, 0.5  # m/s or rad/s
_STILL_UP = 0.7  # of its height, and the cosine of its tilt
_FEET_WITHIN, _WEIGHT_WITHIN = 0.1, 0.3  # of a leg's length: of the ground, and of the feet
_TRIES = 24  # for each result


class _Ground:
    """This holds the robot on a level floor. Its motors only damp, as after a fault."""

    def __init__(self, robot: Robot) -> None:
        step = USUAL_STEP * (1 if robot.tied else 2)  # only where it comes to rest matters
        self.robot, self.model = robot, robot.original_spec(None, step).compile()
        self.model.actuator_gainprm[:, 0] = self.model.actuator_biasprm[:, 1] = 0
        self.data = mujoco.MjData(self.model)
        self.pose = robot.column("pose")
        self.limits = np.array([joint.limits for joint in robot.joints]).T
        # A linkage that started apart would snap together.
        free = set(robot.actuated) - {*robot.tied, *robot.wheels}
        self.is_free = np.array([k in free and x.kind == HINGE for k, x in enumerate(robot.joints)])

    def drawn_angles(self, rng: np.random.Generator, reach: Floats | float) -> Floats:
        reach = reach * self.is_free
        low, high = np.clip([self.pose - reach, self.pose + reach], *self.limits)
        return np.asarray(rng.uniform(low, high))

    def hold(self, turn: Floats, angles: Floats) -> None:
        """Pose the robot with its base at the origin, and so partly under the floor."""
        self.data.qpos = np.concatenate([np.zeros(3), turn / np.linalg.norm(turn), angles])
        mujoco.mj_kinematics(self.model, self.data)

    def put_down(self) -> bool:
        """Lift it onto the floor, and return whether its parts are clear of each other."""
        mujoco.mj_collision(self.model, self.data)
        gaps, is_floor = self.data.contact.dist, (self.data.contact.geom == 0).any(1)
        self.data.qpos[2] -= gaps[is_floor].min(initial=0)
        return bool(gaps[~is_floor].min(initial=0) > -_OVERLAP)

    def settle(self) -> bool:
        """Let it fall, and return whether it came to rest. It must rest twice in a row."""
        start, was_resting = self.data.qpos.copy(), False
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = start
        for _ in range(round(_LONGEST_FALL / _LOOK_SECONDS)):
            mujoco.mj_step(self.model, self.data, round(_LOOK_SECONDS / self.model.opt.timestep))
            base, joints = np.split(abs(self.data.qvel), [6])
            is_resting = base.max() < _RESTING_BASE and joints.max() < _RESTING_JOINT
            if is_resting and was_resting:
                return not self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number
            was_resting = is_resting
        return False

    def is_up(self) -> bool:
        return bool(min(self.data.qpos[2] / self.robot.height, self.data.xmat[1, 8]) > _STILL_UP)

    def feet(self) -> Floats:
        """Return the lowest points of the balls on which the feet stand, as they are held."""
        soles, links = self.robot.soles, self.robot.links
        bodies = [ball.link + 1 for ball in soles]
        arms = np.array([ball.centre - links[ball.link].origin for ball in soles])
        turned = np.einsum("kij,kj->ki", self.data.xmat[bodies].reshape(-1, 3, 3), arms)
        return np.asarray(self.data.xpos[bodies] + turned - [[0, 0, x.radius] for x in soles])


def falls(robot: Robot, count: int, seed: int) -> Floats:
    """Return `[count, qpos]` of a robot that fell limp, from any turn and with limbs astray."""
    ground, rng, found = _Ground(robot), np.random.default_rng(seed), list[Floats]()
    sprawl = _BIPED_SPRAWL if len(robot.legs) == 2 else _SPRAWL
    for _ in range(_TRIES * count):
        ground.hold(rng.normal(size=4), ground.drawn_angles(rng, sprawl * rng.uniform() ** 0.5))
        if ground.put_down() and ground.settle() and not ground.is_up():
            found.append(np.concatenate([np.zeros(2), ground.data.qpos[2:]]))
        if len(found) == count:
            return np.array(found)
    raise UsageError(
        f"{robot.file_name} does not come to rest on the ground when it falls. Its collision "
        "shapes may overlap: look at them with `sf-brax robot --png`, or set robot.self_collision "
        "to false."
    )


def _symmetric(robot: Robot, angles: Floats) -> Floats:
    """Give each joint on one side its partner's angle."""
    if not (swap := robot.joint_swap):
        return angles
    own, result = angles[list(robot.driven)], angles.copy()
    is_first = np.arange(len(own)) <= swap.sources
    result[list(robot.driven)] = np.where(is_first, own, swap(own))
    return result


def crouches(robot: Robot, count: int, seed: int) -> Floats:
    """Return `[count, qpos]` of a robot with its feet on the ground, from its lowest to standing.

    It squats, sits or bends over, with its weight near its feet.
    """
    ground, rng, found = _Ground(robot), np.random.default_rng(seed), [robot.home()]
    bends = np.array([1 if abs(joint.axis[1]) > 0.7 else _ASIDE for joint in robot.joints])
    level, leg = quaternion(np.eye(3)), robot.legs[0]
    ground.hold(level, ground.pose)
    standing_foot = ground.data.xmat[leg.foot + 1].reshape(3, 3).copy()
    for _ in range(_TRIES * count):
        angles = _symmetric(robot, ground.drawn_angles(rng, _BEND * bends * rng.uniform() ** 0.5))
        ground.hold(level, angles)
        if leg.is_flat:  # the base pitches, so that the soles stay level
            ahead = standing_foot @ ground.data.xmat[leg.foot + 1, :3]
            half_pitch = np.arctan2(-ahead[2], ahead[0]) / 2
            ground.hold(np.array([np.cos(half_pitch), 0, np.sin(half_pitch), 0]), angles)
        feet = ground.feet()
        centre = ground.model.body_mass @ ground.data.xipos / robot.mass
        is_over_feet = abs(centre - feet.mean(0))[:2].max() < _WEIGHT_WITHIN * robot.leg_length
        if is_over_feet and ground.put_down():
            lifted = feet[:, 2].max() + ground.data.qpos[2]
            found += [ground.data.qpos.copy()] * bool(lifted < _FEET_WITHIN * robot.leg_length)
    ordered = np.array(sorted(found, key=lambda qpos: qpos[2]))
    heights = np.linspace(ordered[0, 2], ordered[-1, 2], count)
    return np.asarray(ordered[np.searchsorted(ordered[:, 2], heights)])
