"""A walker and its get-up policy were trained apart. Here they get one list of joints."""

import json
from pathlib import Path

from .interface import VERSION, About, Refused, upgraded

_SIMULATED = "strength", "back_emf", "passive_kd", "delay"  # These belong to a model.xml.


def _joints(about: About) -> dict[str, About]:
    return {joint["name"]: joint for joint in about["joints"]}


def _with_all(about: About, other: About, names: list[str]) -> About:
    """A joint that only the other policy has is held where this one's training had locked it."""
    joints, locked = _joints(about), dict(about["locked_joints"])
    for name, joint in _joints(other).items():
        if name not in joints:
            angle = locked.pop(name)
            held = {"is_driven": False, "default": angle, "rest": angle, "action_scale": 0.0}
            joints[name] = joint | held
    return about | {"joints": [joints[name] for name in names], "locked_joints": locked}


def _simulated_as(about: About, other: About) -> About:
    theirs = _joints(other)
    joints = [x | {key: theirs[x["name"]][key] for key in _SIMULATED} for x in about["joints"]]
    return about | {"joints": joints} | {key: other[key] for key in ("model", "simulation")}


def paired(walker: About, recovery: About) -> tuple[About, About]:
    """Return both, with the walker's joints first. The first also says how to simulate the robot.

    That is as the get-up policy was trained, with a body that collides with itself, unless that
    model lacks a joint. The export has seen to it that the walker's then has all.
    """
    names = list(_joints(walker) | _joints(recovery))
    first, second = _with_all(walker, recovery, names), _with_all(recovery, walker, names)
    if len(recovery["joints"]) == len(names):
        return _simulated_as(first, recovery), second
    falls = {"falls": recovery["simulation"]["falls"]}
    return first | {"simulation": first["simulation"] | falls}, second


def _read(folder: Path) -> About:
    about = json.loads((folder / "policy.json").read_bytes())
    if about["version"] > VERSION:
        raise Refused("policy.json is newer than this script")
    return upgraded(about)


def described(folder: Path) -> tuple[About, About | None]:
    """Return a bundle's policy.json, and that of its get-up policy if it has a second one."""
    about = _read(folder)
    if not (place := about["recovery"]):
        return about, None
    recovery = _read(folder / place)
    return paired(about, recovery | {x: f"{place}/{recovery[x]}" for x in ("policy", "model")})
