"""Which of a robot's links, and which of its fitted shapes, can run into each other."""

import collections
from collections.abc import Sequence

import mujoco
import numpy as np

from sf_brax.robots import assembly
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.skeleton import Floats, Link
from sf_brax.robots.whole_body import Part, part_name, random_poses

Pair = tuple[int, int]
_POSES = 1024
_OFTEN = 4  # of those poses, from which a pair is kept
_BUDGET = 4  # pairs that touch at once


class _Probe:
    """A probe finds which of some shapes overlap. Each is tested against all on other links."""

    def __init__(self, links: Sequence[Link], parts: Sequence[Part]) -> None:
        spec = assembly.bare_spec(links, floats=False)
        for link, shape in parts:
            assembly.add_shape(spec, links[link], shape, contype=1)
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)

    def overlaps(self, pose: Floats) -> set[Pair]:
        self._data.qpos = pose
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        return {(a, b) for a, b in np.sort(self._data.contact.geom, axis=1).tolist()}


def links_kept_apart(kinematics: KinematicModel, pose: Floats) -> set[Pair]:
    """Return the links that never collide: neighbours, and those that overlap in the pose."""
    links = kinematics.links
    own = [
        Part(k, shape) for k, link in enumerate(links) for shape in link.shapes if shape.collides
    ]
    overlapping = {(own[a].link, own[b].link) for a, b in _Probe(links, own).overlaps(pose)}
    return overlapping | {(link.parent, k) for k, link in enumerate(links) if k}


def meeting_parts(
    kinematics: KinematicModel, pose: Floats, parts: Sequence[Part], apart: set[Pair]
) -> list[Pair]:
    """Return the pairs of parts that meet within the joints' limits, but not in the pose."""
    probe, counts = _Probe(kinematics.links, parts), collections.Counter[Pair]()
    for angles in random_poses(kinematics, _POSES):
        counts.update(probe.overlaps(angles))
    often = {pair for pair, count in counts.items() if count >= _OFTEN} - probe.overlaps(pose)
    return sorted((a, b) for a, b in often if (parts[a].link, parts[b].link) not in apart)


def add_pairs(spec: mujoco.MjSpec, pairs: Sequence[Pair]) -> None:
    for a, b in pairs:
        spec.add_pair(geomname1=part_name(a), geomname2=part_name(b), condim=1)
    spec.add_numeric(name="max_geom_pairs", data=[_BUDGET], size=1)
