"""Which of a robot's links, and which of its fitted shapes, can run into each other."""

from collections.abc import Sequence

import mujoco
import numpy as np

from sf_brax.robots import assembly
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.skeleton import Floats, Link
from sf_brax.robots.whole_body import Part, random_poses

Pair = tuple[int, int]
_POSES = 2048
_OFTEN = 4  # of those poses, in which a pair must be the only one to meet on its two limbs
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


def _limbs(links: Sequence[Link]) -> list[int]:
    """Return the first link of each link's limb, which is a chain without a fork."""
    parents, firsts = [link.parent for link in links], [0]
    for k, parent in enumerate(parents[1:], 1):
        firsts.append(k if parents.count(parent) > 1 else firsts[parent])
    return firsts


def meeting_parts(
    kinematics: KinematicModel, pose: Floats, parts: Sequence[Part], apart: set[Pair]
) -> list[Pair]:
    """Return pairs of parts that meet within the joints' limits, but not in the pose.

    Two limbs that cross mostly do so with several pairs at once, and one is enough to stop them. So
    pairs are chosen greedily, each for the most crossings that no earlier one catches.
    """
    probe, limbs = _Probe(kinematics.links, parts), _limbs(kinematics.links)
    always, crossings = probe.overlaps(pose), dict[Pair, set[tuple[int, int, int]]]()
    for trial, angles in enumerate(random_poses(kinematics, _POSES)):
        for a, b in sorted(probe.overlaps(angles) - always):
            if (links := (parts[a].link, parts[b].link)) not in apart:
                crossings.setdefault((a, b), set()).add((trial, limbs[links[0]], limbs[links[1]]))
    chosen = []
    while crossings:
        best = max(crossings, key=lambda pair: len(crossings[pair]))
        if len(caught := crossings.pop(best)) < _OFTEN:
            break
        chosen.append(best)
        crossings = {pair: each - caught for pair, each in crossings.items()}
    return sorted(chosen)


def add_pairs(
    spec: mujoco.MjSpec, links: Sequence[Link], parts: Sequence[Part], pairs: Sequence[Pair]
) -> None:
    """The pairs are frictionless, and their geoms touch nothing else."""
    names = {k: f"sf_brax_self{k}" for k in sorted({k for pair in pairs for k in pair})}
    for k, name in names.items():
        assembly.add_shape(spec, links[parts[k].link], parts[k].shape, name=name, conaffinity=0)
    for a, b in pairs:
        spec.add_pair(geomname1=names[a], geomname2=names[b], condim=1)
    spec.add_numeric(name="max_geom_pairs", data=[_BUDGET], size=1)
