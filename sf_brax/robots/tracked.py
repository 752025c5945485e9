"""A few points on a robot's links stand for its pose, when it is compared with a clip's."""

from typing import NamedTuple

import numpy as np

from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats, chain

_APART = 0.2  # in lengths of a leg


class Point(NamedTuple):
    link: int
    place: Floats  # in the reference pose
    is_end: bool = False  # of a limb


def tracked_points(robot: Robot) -> list[Point]:
    """Return the limbs' ends, the knees, the heaviest link's centre, and the joints between them.

    A point is left out if it is near the root, or near another on its own limb. So a hip or a
    wrist counts once, however many joints it has.
    """
    links, legs = robot.links, len(robot.legs)
    heaviest = int(np.argmax([link.mass for link in links]))
    feet = zip(robot.legs, robot.feet, strict=True)
    candidates = [
        *(Point(leg.foot, foot.centre, True) for leg, foot in feet),
        *(Point(x.link, x.centre, k >= legs) for k, x in enumerate(robot.limbs)),
        Point(heaviest, links[heaviest].centre),
        *(Point(k, link.origin) for k, link in enumerate(links)),
    ]

    def is_near(a: Point, b: Point) -> bool:
        is_kin = a.link in chain(links, b.link) or b.link in chain(links, a.link) or not b.link
        return is_kin and bool(np.linalg.norm(a.place - b.place) < _APART * robot.leg_length)

    kept = [Point(0, links[0].origin)]
    for point in candidates:
        if point.is_end or not any(is_near(point, other) for other in kept):
            kept.append(point)
    return kept[1:]
