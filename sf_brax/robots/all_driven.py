"""A task for the whole body drives every motor that a walker would hold still."""

import dataclasses

from sf_brax.robots.inference import load_robot
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings


def load_all_driven(name: str, settings: RobotSettings) -> Robot:
    """Light joints stay locked, and `robot.driven` has the last word."""
    robot = load_robot(name, settings, walks=True)
    held = [k for k in robot.actuated if k not in robot.driven]
    if settings.driven or not held:
        return robot
    names = tuple(robot.joints[k].name for k in (*robot.driven, *held))
    return load_robot(name, dataclasses.replace(settings, driven=names), walks=True)
