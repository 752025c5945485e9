"""Spheres, capsules and boxes are fitted to a cloud of points.

A shape's reach in a direction is where a plane from that side would touch it. The reach of each
primitive is linear in its place and size, so a fit is a least-squares problem.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sf_brax.robots.outline import DIRECTIONS, points_on
from sf_brax.robots.skeleton import BOX, CAPSULE, SPHERE, Floats, Shape

COLOUR = np.array([0.5, 0.5, 0.5, 1.0])
_ROUNDS = 12
_MOST_CAPSULES = 6
_LEAST = 5e-4  # metres
# Where the capsules of a bundle start, across the cloud's second and third axes.
_BUNDLES = {
    1: [[(0, 0)]],
    2: [[(1, 0), (-1, 0)], [(0, 1), (0, -1)]],
    3: [[(s, 0), (-s, 1), (-s, -1)] for s in (1, -1)]
    + [[(0, s), (1, -s), (-1, -s)] for s in (1, -1)],
    4: [[(1, 1), (1, -1), (-1, 1), (-1, -1)]],
}


def reach(points: Floats) -> Floats:
    """Return how far the points extend in each of `DIRECTIONS`."""
    return np.asarray((points @ DIRECTIONS.T).max(0))


def misfit(shapes: Sequence[Shape], wanted: Floats) -> Floats:
    """Return by how much the shapes reach too far or not far enough, in each direction."""
    return np.asarray(abs(reach(np.vstack([points_on(x) for x in shapes])) - wanted))


def primitive(kind: int, size: Sequence[float], centre: Floats, axes: Floats) -> Shape:
    padded = np.pad(np.maximum(size, _LEAST), (0, 3 - len(size)))
    return Shape(kind, padded.round(4), centre.round(4), axes, COLOUR, collides=True)


def ends_of(capsule: Shape) -> Floats:
    return np.asarray(capsule.centre + np.outer([1, -1], capsule.size[1] * capsule.axes[:, 2]))


def _principal_axes(points: Floats) -> Floats:
    """Return columns, the longest first. Outermost points count, however dense the mesh is."""
    outer = points[(points @ DIRECTIONS.T).argmax(0)]
    axes = np.linalg.eigh(np.cov(outer.T))[1][:, ::-1]
    return np.asarray(axes * np.linalg.det(axes))


def _sphere(wanted: Floats) -> Shape:
    solved = np.linalg.lstsq(np.column_stack([DIRECTIONS, np.ones(len(wanted))]), wanted, None)[0]
    return primitive(SPHERE, solved[3:].tolist(), solved[:3], np.eye(3))


def _box(wanted: Floats, axes: Floats) -> Shape:
    terms = np.column_stack([DIRECTIONS, abs(DIRECTIONS @ axes)])
    solved = np.linalg.lstsq(terms, wanted, None)[0]
    return primitive(BOX, solved[3:].tolist(), solved[:3], axes)


def _capsule(ends: Floats, radius: float) -> Shape:
    half = (ends[0] - ends[1]) / 2
    axes = np.linalg.svd(half[None])[2][::-1].T
    size = [radius, float(np.linalg.norm(half))]
    return primitive(CAPSULE, size, ends.mean(0), axes * np.linalg.det(axes))


def _bundle(points: Floats, wanted: Floats, axes: Floats, places: Floats) -> list[Shape]:
    local = points @ axes
    middle, half = (local.max(0) + local.min(0)) / 2, np.ptp(local, axis=0) / 2
    radii = np.full(len(places), 0.6 * half.min())
    corners = np.array([[(side, *place) for side in (1, -1)] for place in places])
    return _settled((middle + corners * (half - radii[0])) @ axes.T, radii, wanted)


def _grown(points: Floats, wanted: Floats, capsules: Sequence[Shape]) -> list[Shape]:
    """Add a capsule from the middle of the others to the point that they miss most."""
    ends, radii = np.array([ends_of(x) for x in capsules]), np.array([x.size[0] for x in capsules])
    way = DIRECTIONS[(wanted - reach(np.vstack([points_on(x) for x in capsules]))).argmax()]
    radius = radii.min() / 2
    added = [points[(points @ way).argmax()] - radius * way, ends.mean((0, 1))]
    return _settled(np.vstack([ends, [added]]), np.append(radii, radius), wanted)


def _settled(ends: Floats, radii: Floats, wanted: Floats) -> list[Shape]:
    """Each direction goes to the end that reaches furthest, and each capsule is fitted to its own.

    `ends` are `[capsule, 2, 3]`.
    """
    thinnest = radii / 2
    for _ in range(_ROUNDS):
        reaches = (ends @ DIRECTIONS.T + radii[:, None, None]).reshape(-1, len(wanted))
        owners, misses = reaches.argmax(0), wanted - reaches.max(0)
        weights = 0.2 + abs(misses) / max(abs(misses).max(), 1e-9)  # the worst count most
        for k in range(len(radii)):
            first, second = (owners == 2 * k)[:, None], (owners == 2 * k + 1)[:, None]
            terms = np.hstack([DIRECTIONS * first, DIRECTIONS * second, first | second])
            normal = terms.T * weights @ terms + 0.05 * np.eye(7)
            change = np.linalg.solve(normal, terms.T @ (weights * misses))
            ends[k] += change[:6].reshape(2, 3)
            radii[k] = max(radii[k] + change[6], thinnest[k])
    return [_capsule(*each) for each in zip(ends, radii, strict=True)]


def _boxes(points: Floats, frames: Sequence[Floats]) -> list[list[Shape]]:
    """Return a box along the cloud's own axes, and one in each of the frames."""
    wanted = reach(points)
    return [[_box(wanted, axes)] for axes in (np.eye(3), *frames, _principal_axes(points))]


def _candidates(points: Floats, frames: Sequence[Floats]) -> Iterator[list[list[Shape]]]:
    """Yield the fits of each cost in a step, the cheapest first."""
    wanted, axes = reach(points), _principal_axes(points)
    upright = np.eye(3)[:, np.argsort(-np.ptp(points, axis=0), kind="stable")]
    yield [[_sphere(wanted)]]
    for count, bundles in _BUNDLES.items():
        yield [_bundle(points, wanted, x, np.array(y)) for x in (upright, axes) for y in bundles]
        if count == 2 and frames:
            yield _boxes(points, frames)


def _error(misses: Floats) -> float:
    """A few corners may be off by twice as much as the rest."""
    return round(max(float(np.quantile(misses, 0.9)), float(misses.max()) / 2), 4)


def fitted_to(points: Floats, frames: Sequence[Floats], tolerance: float) -> list[Shape]:
    """Return the cheapest primitives within the tolerance, or else the closest.

    `frames` are the axes that a box might have. Without any, no box is tried.
    """
    wanted, tried = reach(points), list[list[Shape]]()

    def error(fit: list[Shape]) -> float:
        return _error(misfit(fit, wanted))

    for fits in _candidates(points, frames):
        tried.append(min(fits, key=error))
        if error(tried[-1]) <= tolerance:
            return tried[-1]
    grown = min((fit for fit in tried if fit[0].kind == CAPSULE), key=error)
    while error(grown) > tolerance and len(grown) < _MOST_CAPSULES:
        tried.append(grown := _grown(points, wanted, grown))
    return min(tried, key=error)


def nearest_primitive(shape: Shape) -> Shape:
    """Return the one sphere, capsule or box that is most like the shape."""
    if shape.kind in (SPHERE, CAPSULE, BOX):
        return shape
    wanted = reach(points := points_on(shape))
    fits = [fit for fits in _candidates(points, [shape.axes]) for fit in fits if len(fit) == 1]
    return min(fits, key=lambda fit: _error(misfit(fit, wanted)))[0]
