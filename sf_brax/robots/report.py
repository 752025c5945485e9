"""What was inferred of a robot and changed in it, in words for the log."""

import collections
from collections.abc import Iterator

import numpy as np

from sf_brax.errors import first_few
from sf_brax.robots.assembly import PASSIVE, VELOCITY
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import BOX, CAPSULE, MESH, SPHERE
from sf_brax.robots.standing import SECONDS, StandingResult
from sf_brax.robots.ties import CONNECT, JOINT, TENDON, WELD

_COLUMNS = ("pose", "kp", "kd", "torque_limit", "speed_limit", "action_scale")
_WORDS = {
    SPHERE: ("ball", "balls"),
    CAPSULE: ("capsule", "capsules"),
    BOX: ("box", "boxes"),
    MESH: ("convex hull", "convex hulls"),
}


def _table(robot: Robot) -> Iterator[str]:
    width, images = max(map(len, robot.motors)), robot.mirror_images()
    yield "  ".join(["joint".ljust(width), *(f"{x:>6}" for x in _COLUMNS), "mirror" * bool(images)])
    for k in dict.fromkeys([*robot.driven, *range(len(robot.joints))]):  # in the actions' order
        motor = robot.motors[name := robot.joints[k].name]
        cells = [f"{getattr(motor, x):.3g}" for x in _COLUMNS]
        cells[-1] = cells[-1] if k in robot.driven else "held"
        if motor.kind == VELOCITY:
            cells[:2] = "wheel", ""
        elif motor.kind == PASSIVE:
            cells[1], cells[3:] = "", ["", "", "passive"]
        cells = [cell.rjust(max(len(x), 6)) for cell, x in zip(cells, _COLUMNS, strict=True)]
        yield "  ".join([name.ljust(width), *cells, images.get(name, "")])


def _legs(robot: Robot) -> str:
    feet = ", ".join(f"{leg.name} ({'left' if leg.tip[1] > 0 else 'right'})" for leg in robot.legs)
    kind = "feet"
    if radii := [leg.radius for leg in robot.legs if leg.wheel is not None]:
        kind = f"feet, {len(radii)} of them wheels of radius {max(radii):.3g} m,"
    return f"Its {len(robot.legs)} legs are {robot.leg_length:.2f} m long. The {kind} are {feet}"


def _ties(robot: Robot) -> list[str]:
    kinds = {"Coupled": (JOINT, TENDON), "On closed chains": (CONNECT, WELD)}
    joints = {
        label: sorted({k for x in robot.ties.equalities if x.kind in kind for k in x.joints})
        for label, kind in kinds.items()
    }
    names = {label: [robot.joints[k].name for k in each] for label, each in joints.items()}
    names["Tendons that are kept"] = [tendon.name for tendon in robot.ties.tendons]
    return [f"{label}: {first_few(each)}" for label, each in names.items() if each]


def _simple(robot: Robot) -> str:
    balls = f"{len(robot.trunk) * robot.floats + len(robot.limbs)} balls for its body's contacts"
    if robot.legs:
        balls = f"a {'box' if robot.legs[0].is_flat else 'ball'} for each foot, and {balls}"
    return balls


def _fitted(robot: Robot) -> str:
    body = robot.whole_body
    if not body.parts:
        return "nothing"
    kinds = collections.Counter(part.shape.kind for part in body.parts)
    counts = [f"{kinds[k]} {words[kinds[k] > 1]}" for k, words in _WORDS.items() if kinds[k]]
    worst = max(body.errors, key=lambda link: body.errors[link].max())
    typical = np.median(np.concatenate(list(body.errors.values())))
    return (
        f"{', '.join(counts)}, which are typically {1000 * typical:.1f} mm off, and at worst "
        f"{1000 * body.errors[worst].max():.1f} mm, on {robot.links[worst].name}"
    )


def _shapes(robot: Robot, shapes: str) -> Iterator[str]:
    count = sum(shape.collides for link in robot.links for shape in link.shapes)
    if shapes != "original":
        theirs = _fitted(robot) if shapes == "fitted" else _simple(robot)
        yield f"In training, its {count} collision shapes become {theirs} (robot.shapes)"
    if robot.collisions.with_itself:
        how = {"simple": ", but not in training", "original": ""}.get(shapes)
        how = f", in training by {len(robot.meeting_parts)} pairs of them" if how is None else how
        yield f"It collides with itself{how} (robot.self_collision)"


def _stood(robot: Robot, stood: StandingResult) -> str:
    if stood.problem:
        return f"It does not stand: {stood.problem}"
    aid = ", with its balance kept for it" * stood.is_steadied
    return (
        f"It stands{aid}: in {SECONDS:g} s its base goes from {robot.height:.3f} to "
        f"{stood.height:.3f} m, and tilts by {stood.tilt:.1f} degrees"
    )


def report(robot: Robot, stood: StandingResult | None, shapes: str) -> str:
    """`shapes` is the setting of that name."""
    base = f"{'floating' if robot.floats else 'fixed'} base is {robot.links[0].name}"
    lines = [f"{robot.file_name} weighs {robot.mass:.3g} kg, and its {base}."]
    lines += [f"{_legs(robot)}."] if robot.legs else []
    lines += [f"  {row}".rstrip() for row in _table(robot)]
    notes = [*_ties(robot), *robot.changes, *_shapes(robot, shapes)]
    lines += [f"{note}." for note in notes + ([_stood(robot, stood)] if stood else [])]
    return "\n".join(lines)
