"""An arm is made ready to lift: its gripper, the object that suits it, and its workspace."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sf_brax.errors import UsageError, first_few
from sf_brax.robots.arm_motors import gripping_motors, placing_motors
from sf_brax.robots.chain import Chain
from sf_brax.robots.files import located, read_original
from sf_brax.robots.gripper import Gripper, find_gripper
from sf_brax.robots.inference import load_robot
from sf_brax.robots.motors import GRAVITY, overridden, rounded
from sf_brax.robots.outline import outline
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings, by_joint
from sf_brax.robots.skeleton import joints_to
from sf_brax.robots.workspace import Workspace, chain_of, find_workspace

GROUP = "lift."
_LARGEST = 0.06  # metres, of a cube whose size is inferred
_DENSITY = 800.0  # kg/m^3, about that of wood
_GRIP = 20.0  # times the object's weight
_DEPTH, _CLEARANCE = 0.3, 0.12  # of the object's size


@dataclass(frozen=True)
class ArmSettings:
    """Each is `lift.NAME` to the user. One that is empty, or None, is inferred."""

    fingers: tuple[str, ...] = ()
    size: float | None = None  # the cube's edge
    mass: float | None = None
    force: float | None = None  # of each finger
    depth: float | None = None  # of the grasp point, behind the fingertips
    table: float | None = None  # its height
    place: tuple[float, ...] = ()  # x and y of the workspace's middle
    gravity_compensation: bool = True

    def by_name(self) -> dict[str, Any]:
        """Return the values as the user would give them."""
        return {GROUP + k: list(x) if isinstance(x, tuple) else x for k, x in vars(self).items()}


NAMES = tuple(ArmSettings().by_name())


class Arm(NamedTuple):
    robot: Robot  # in its ready pose, with the gripper open
    gripper: Gripper
    chain: Chain
    workspace: Workspace
    settings: ArmSettings  # with all that was inferred


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _wanted(name: str, value: Any) -> str | None:
    """Return what the value should have been, if it is not."""
    pair = value if isinstance(value, list | tuple) and len(value) == 2 else [None]
    if name == "fingers":
        return None if all(isinstance(x, str) for x in pair) else "the names of two links"
    if name == "place":
        return None if all(map(_is_number, pair)) else "x and y in metres, such as [0.4, 0]"
    if name == "gravity_compensation":
        return None if isinstance(value, bool) else "true or false"
    if name == "table":
        return None if _is_number(value) else "a height in metres"
    return None if _is_number(value) and value > 0 else "a positive number"


def arm_settings(given: Mapping[str, Any]) -> ArmSettings:
    """Read these settings from among all the dotted ones."""
    values: dict[str, Any] = {}
    for key in (key for key in NAMES if key in given):
        name, value = key.removeprefix(GROUP), given[key]
        if wanted := _wanted(name, value):
            raise UsageError(f"{key} must be {wanted}, not {json.dumps(value, default=str)}.")
        values[name] = tuple(value) if isinstance(value, list) else value
    return ArmSettings(**values)


def _size(gripper: Gripper, given: float | None) -> float:
    """A cube of half the opening fits between the fingers at any yaw."""
    closed = max(float(gripper.gaps[0]), 0.0)
    usual = min((closed + gripper.opening) / 2, closed + min(gripper.length, _LARGEST))
    if given and not closed < given < gripper.opening:
        raise UsageError(
            f"lift.size is {given:g} m, and the gap between the fingers goes from {closed:.3f} to "
            f"{gripper.opening:.3f} m. Give the cube's edge in metres, within that."
        )
    return given or float(f"{usual:.2g}")


def _table(robot: Robot) -> float:
    """The arm stands on the table."""
    base = robot.links[0]
    heights = outline(base)[:, 2]
    return round(float(heights.min() if len(heights) else base.origin[2]), 2) + 0.0


def _with_guessed_gains(
    file: str, robot: Robot, choices: RobotSettings, joints: list[int]
) -> list[int]:
    """Return those of the joints whose kp is neither the file's nor the user's."""
    drives = read_original(located(file), choices, visuals=False).drives
    stated = {name: drive.kp for name, drive in drives.items()}
    stated |= by_joint("kp", choices.kp, list(robot.motors))
    return [k for k in joints if stated.get(robot.joints[k].name) != robot.column("kp")[k]]


def _notes(arm: Arm, stiffened: list[str]) -> list[str]:
    robot, gripper, space, own = arm.robot, arm.gripper, arm.workspace, arm.settings
    assert own.size and own.mass
    first, second, hand = (robot.links[k].name for k in (*gripper.fingers, gripper.hand))
    x, y, z = (f"{low:.2f} to {high:.2f}" for low, high in space.goals.T)
    return [
        f"The hand is {hand}, and its fingers {first} and {second} open by "
        f"{100 * gripper.opening:.1f} cm (lift.fingers)",
        f"The gripper's PD gains and limits are replaced, for a grip of up to {own.force:.3g} N "
        "(lift.force)",
        *[f"Guessed PD gains are raised, to place the hand: {first_few(stiffened)}"]
        * bool(stiffened),
        "With robot.shapes at 'simple', only a box around each finger collides in training",
        f"The cube has edges of {100 * own.size:.1f} cm, and weighs {1000 * own.mass:.3g} g "
        "(lift.size, lift.mass)",
        f"It lies on a table at the height {space.table:g} m, with x from {x} and y from {y}. "
        f"Goals are above that, from {z} m (lift.table, lift.place)",
        "The pose is changed to one near it, in which the open hand points down at the table",
        f"The arm's own controller is taken {'' if own.gravity_compensation else 'not '}to "
        "compensate gravity (lift.gravity_compensation)",
    ]


def ready_to_lift(file: str, settings: ArmSettings, choices: RobotSettings) -> Arm:
    robot = load_robot(file, choices, walks=False)
    gripper = find_gripper(robot, settings.fingers)
    size = _size(gripper, settings.size)
    mass = settings.mass or rounded(_DENSITY * size**3)
    force = settings.force or rounded(_GRIP * GRAVITY * mass)
    depth = settings.depth or rounded(_DEPTH * size)
    table = _table(robot) if settings.table is None else settings.table
    lowest = depth + max(_CLEARANCE * size, 1.15 * size - gripper.length)
    chain = chain_of(robot, gripper, depth)
    chain, workspace = find_workspace(chain, size, table, lowest, settings.place)

    arm_joints, pose = joints_to(robot.links, gripper.hand), robot.column("pose")
    pose[arm_joints], pose[list(gripper.joints)] = chain.ready, gripper.poses[-1]
    guessed = _with_guessed_gains(file, robot, choices, arm_joints)
    tuned = placing_motors(robot, guessed, pose) | gripping_motors(robot, gripper, force)
    motors = overridden({**robot.motors, **tuned}, choices)
    names = [robot.joints[k].name for k in guessed]
    stiffened = [name for name in names if motors[name].kp > robot.motors[name].kp]
    for name, angle in zip(list(motors), np.ravel(pose).tolist(), strict=True):
        motors[name] = dataclasses.replace(motors[name], pose=angle)
    robot = dataclasses.replace(robot, motors=motors, driven=(*arm_joints, *gripper.motors))
    resolved = dataclasses.replace(
        settings,
        fingers=tuple(robot.links[k].name for k in gripper.fingers),
        size=size,
        mass=mass,
        force=force,
        depth=depth,
        table=table,
        place=tuple(workspace.places.mean(0)[:2].round(4).tolist()),
    )
    arm = Arm(robot, gripper, chain, workspace, resolved)
    changes = (*robot.changes, *_notes(arm, stiffened))
    return arm._replace(robot=dataclasses.replace(robot, changes=changes))
