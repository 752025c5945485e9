"""The tracer draws capsules and solids above chequered ground, with no display, GPU or GL.

Each part, and each shadow, is traced only within its rectangle on the screen. Edges are
smoothed by how closely a ray passes, so one ray a pixel is enough.
"""

import math

import numpy as np
import numpy.typing as npt

from sf_brax.tools.viewing.clip import HALF_ANGLE, SUN, Clip
from sf_brax.tools.viewing.footage import Footage
from sf_brax.tools.viewing.parts import Floats, Integers
from sf_brax.tools.viewing.scene import GHOST_OPACITY, Scene
from sf_brax.tools.viewing.solids import Placed

Window = tuple[slice, slice]
ZENITH, HAZE = (0.52, 0.68, 0.88), (0.88, 0.92, 0.96)
DARK_TILE, LIGHT_TILE = (0.60, 0.65, 0.71), (0.76, 0.80, 0.84)
SHADOW = 0.42  # the share of the floor's light that a shadow takes
HAZE_DISTANCES = 5.0  # the floor fades over this many times the camera's distance
SLOPE_SHADE = 0.35
_BLUR = 0.025  # a shadow's edge widens by this much per metre from what casts it
_SUN = SUN.astype(np.float32)


def _colour(rgb: npt.ArrayLike) -> Floats:
    return np.array(rgb, np.float32)[:, None, None]


def _dot(vector: Floats, image: Floats) -> Floats:
    return np.asarray(vector[0] * image[0] + vector[1] * image[1] + vector[2] * image[2])


def _stripes(x: Floats, sharpness: Floats) -> Floats:
    """Return a square wave of period 2 between -1 and 1, with sloping edges."""
    phase = x * 0.5 + 0.25
    return np.asarray(np.clip((np.abs(phase - np.rint(phase)) - 0.25) * sharpness, -1, 1))


def _lit(normals: Floats, facing: Floats) -> Floats:
    return np.asarray(0.42 + 0.14 * normals[2] + 0.2 * facing + 0.42 * _dot(_SUN, normals).clip(0))


def _shading(normals: Floats) -> Floats:
    """Return the ground's brightness, against a level floor's."""
    return np.asarray(1 + SLOPE_SHADE * (_dot(_SUN, normals) - _SUN[2] + normals[2] - 1))


class Tracer:
    """A camera that moves without turning. Images are `[channel, row, column]` while drawn."""

    def __init__(self, scene: Scene, distance: float, size: int) -> None:
        self._scene, self._distance, self._size = scene, distance, size
        turn, tilt = math.radians(scene.view.azimuth), math.radians(scene.view.elevation)
        right = np.array([math.cos(turn), math.sin(turn), 0])
        ahead = math.cos(tilt) * np.array([-right[1], right[0], -math.tan(tilt)])
        self._axes = np.stack([right, np.cross(ahead, right), ahead])  # right, down, ahead
        self._focus = size / 2 / math.tan(HALF_ANGLE)  # in pixels
        offsets = (np.arange(size) + 0.5 - size / 2) / self._focus
        rays = np.tensordot(self._axes.T, [*np.meshgrid(offsets, offsets), np.ones((size,) * 2)], 1)
        self._rays: Floats = (rays / np.linalg.norm(rays, axis=0)).astype(np.float32)
        self._height = math.nan
        self._unevenness = 0.0  # how much further than on a level floor a shadow may fall

    def _look_from(self, height: float, depth: Floats | None = None) -> None:
        """Trace the ground, level unless each ray's `depth` is given. The view seldom changes."""
        self._height, rays = height, self._rays
        level = max(height, 1e-3) / np.maximum(-rays[2], 1e-4)
        self._depth = level if depth is None else depth
        self._ground = rays[:2] * self._depth  # from the point below the camera
        # Where the sunlight that meets the ground would meet a level floor.
        rises = (self._depth - level) * np.minimum(rays[2], -1e-4) / _SUN[2]
        self._sunward = self._ground - _SUN[:2, None, None] * rises
        self._clear = np.exp(-np.square(self._depth / (HAZE_DISTANCES * self._distance)))
        self._clear *= rays[2] < 0
        tiles = rays[:2] * level / self._scene.view.tile
        footprints = [sum(map(np.abs, np.gradient(x))) for x in tiles]
        self._sharpness = [4 / np.maximum(footprint, 1e-6) for footprint in footprints]
        sky = _colour(HAZE) + (_colour(ZENITH) - _colour(HAZE)) * np.clip(rays[2] * 4, 0, 1)
        floor = (_colour(LIGHT_TILE) + _colour(DARK_TILE)) / 2
        self._backdrop = sky + (floor - sky) * self._clear
        self._contrast = (_colour(LIGHT_TILE) - floor) * self._clear

    def _window(self, ends: Floats, radius: float) -> Window:
        """Return the pixels that the hull of spheres at `ends` from the camera can cover."""
        seen = ends @ self._axes.T
        if seen[:, 2].min() <= 2 * radius:
            return slice(None), slice(None)
        centres = seen[:, :2] / seen[:, 2:]
        reach = radius * (1 + np.abs(centres)) / (seen[:, 2:] - radius)
        bounds = np.array([(centres - reach).min(0), (centres + reach).max(0)]) * self._focus
        low, high = np.clip(bounds + self._size / 2 + [[-1], [2]], 0, self._size).astype(int)
        return slice(low[1], high[1]), slice(low[0], high[0])

    def _add_shadow(self, shade: Floats, ends: Floats, radius: float) -> None:
        lifts = (ends[:, 2] + self._height) / _SUN[2]  # along the light, down to the floor
        cast = ends - lifts[:, None] * _SUN
        blur = _BLUR * float(np.abs(lifts).mean()) + 1.5 * self._distance / self._focus
        window = self._window(cast, (radius + blur) / float(_SUN[2]) + self._unevenness)
        # The distance to the capsule's axis as the sun sees it, where heights do not count.
        metric = np.eye(2, dtype=np.float32) - np.outer(_SUN[:2], _SUN[:2])
        flatten = np.linalg.cholesky(metric).T
        points = np.tensordot(flatten, self._sunward[:, *window] - cast[0, :2, None, None], 1)
        axis = flatten @ (cast[1] - cast[0])[:2]
        along = np.clip((points[0] * axis[0] + points[1] * axis[1]) / (axis @ axis + 1e-12), 0, 1)
        apart = np.hypot(points[0] - along * axis[0], points[1] - along * axis[1])
        shade[window] = np.clip((radius - apart) / (2 * blur) + 0.5, shade[window], 1)

    def _add_capsule(
        self, image: Floats, depth: Floats, ends: Floats, radius: float, colour: Floats
    ) -> None:
        window = self._window(ends, radius)
        rays, start = self._rays[:, *window], ends[0]
        length = float(np.linalg.norm(ends[1] - start))
        axis = (ends[1] - start) / length if length > 1e-6 else _SUN
        # Where the ray meets the endless cylinder picks the sphere on the axis that it meets.
        slope, offset = _dot(axis, rays), start - axis * (start @ axis)
        a, b = np.maximum(1 - slope * slope, 1e-6), _dot(offset, rays)
        reach = (b - np.sqrt(np.maximum(b * b - a * (offset @ offset - radius**2), 0))) / a
        along = np.clip(reach * slope - start @ axis, 0, length)
        centres = start[:, None, None] + axis[:, None, None] * along
        nearest = (centres * rays).sum(0)
        aside = rays * nearest - centres
        miss = np.square(aside).sum(0)
        inside = np.sqrt(np.maximum(radius**2 - miss, 0))
        cover = np.clip((radius - np.sqrt(miss)) * self._focus / np.abs(nearest) + 0.5, 0, 1)
        cover *= (nearest > radius) & (nearest - inside < depth[window])
        np.copyto(depth[window], nearest - inside, where=cover >= 1)

        normals = (aside - rays * inside) / np.sqrt(np.maximum(miss, radius**2))
        sunlit, facing = _dot(_SUN, normals), inside / radius
        light = _lit(normals, facing)
        glint = np.maximum(2 * facing * sunlit + _dot(_SUN, rays), 0.1) ** 16
        image[:, *window] += (_colour(colour) * light + 0.35 * glint - image[:, *window]) * cover

    def _add_solid_shadow(self, shade: Floats, solid: Placed) -> None:
        lifts = (solid.corners[:, 2] + self._height) / _SUN[2]
        if lifts.max() <= 0:
            return
        blur = _BLUR * float(np.abs(lifts).mean()) + 1.5 * self._distance / self._focus
        window = self._window(solid.corners - lifts[:, None] * _SUN, 2 * blur + self._unevenness)
        inside = solid.inside_shadow(_SUN, self._rays[:, *window] * self._depth[window])
        shade[window] = np.clip(inside / (2 * blur) + 0.5, shade[window], 1)

    def _add_solid(self, image: Floats, depth: Floats, solid: Placed, colour: Floats) -> None:
        window = self._window(solid.corners, 0)
        if not (hit := solid.hit(rays := self._rays[:, *window])):
            return
        inside, distance, normals = hit
        # A face that lies in the floor, as of a box that is the ground, wins against it.
        cover = np.clip(inside * self._focus + 0.5, 0, 1) * (0.999 * distance < depth[window])
        np.copyto(depth[window], distance, where=cover >= 1)
        light = _lit(normals, -(normals * rays).sum(0))
        image[:, *window] += (_colour(colour) * light - image[:, *window]) * cover

    def draw(self, pose: Floats, target: Floats) -> npt.NDArray[np.uint8]:
        """Draw an image `[row, column, rgb]`, looking at `target`."""
        scene, eye = self._scene, target - self._axes[2] * self._distance
        if height_field := scene.height_field:
            depth = height_field.depths(eye, self._rays, 2 * HAZE_DISTANCES * self._distance)
            under = height_field.at(pose[..., 0], pose[..., 1])
            self._unevenness = 2 * float(np.ptp(under))
            self._look_from(float(eye[2] - under.mean()), depth)
        elif not abs(eye[2] - scene.floor - self._height) < 1e-6:
            self._look_from(float(eye[2] - scene.floor))
        tile = scene.view.tile
        x, y = (
            _stripes((self._ground[i] + float(eye[i] % (2 * tile))) / tile, self._sharpness[i])
            for i in range(2)
        )
        image = self._contrast * (x * y)
        image += self._backdrop
        if height_field:
            normals = height_field.normals(*(self._ground[i] + float(eye[i]) for i in range(2)))
            image *= 1 + (_shading(normals) - 1) * self._clear
        ends, frames = np.split((pose - eye).astype(np.float32), [len(scene.radii)])
        solids, shade = list(map(Placed, scene.solids, frames.reshape(-1, 4, 3))), np.zeros_like(x)
        casts = ~scene.is_ghost
        for i in np.flatnonzero(casts[len(ends) :]):
            self._add_solid_shadow(shade, solids[i])
        for i in np.flatnonzero(casts[: len(ends)]):
            self._add_shadow(shade, ends[i], float(scene.radii[i]))
        image *= 1 - SHADOW * shade * self._clear
        depth = self._depth.copy()
        centres = np.concatenate([ends.mean(1), frames[::2, 0]])
        order = np.argsort(-centres @ self._axes[2])  # smoothed edges need what lies behind

        def add(onto: Floats, parts: Integers) -> None:
            for i in parts:
                if i < len(ends):
                    self._add_capsule(onto, depth, ends[i], float(scene.radii[i]), scene.colours[i])
                else:
                    self._add_solid(onto, depth, solids[i - len(ends)], scene.colours[i])

        add(image, order[casts[order]])
        if scene.is_ghost.any():  # as one layer, so that a ghost's inner parts do not show
            add(layer := image.copy(), order[scene.is_ghost[order]])
            image += GHOST_OPACITY * (layer - image)
        image *= 255
        return np.stack(tuple(np.clip(image, 0, 255, out=image).astype(np.uint8)), -1)


def traced(clip: Clip, size: int) -> Footage:
    draw = Tracer(clip.scene, clip.distance, size).draw
    return Footage(
        lambda: map(draw, clip.poses, clip.targets), len(clip.poses), clip.fps, (size, size)
    )
