"""An original is a robot's file as MuJoCo has compiled it, with what MuJoCo leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import mujoco

from sf_brax.robots.drives import Drive


@dataclass(frozen=True)
class Original:
    model: mujoco.MjModel
    drives: Mapping[str, Drive]  # by joint, in the actuators' order. Empty if it names no motors
    changes: tuple[str, ...]  # sentences, without their full stops
    held: Mapping[str, float] = field(default_factory=dict)  # joints that have only one angle
    mimics: tuple[str, ...] = ()  # a URDF's followers, which only the first rules weld
    unread: Mapping[str, str] = field(
        default_factory=dict
    )  # the world's geoms that it lacks, and why


def compiled(spec: mujoco.MjSpec, mends_inertia: bool) -> mujoco.MjModel:
    if mends_inertia:
        spec.compiler.balanceinertia = True
        spec.compiler.boundmass, spec.compiler.boundinertia = 1e-4, 1e-9
    return spec.compile()
