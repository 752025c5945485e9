"""Episodes as frames in real time, with a camera that keeps the robot in view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from sf_brax.tools.viewing.height_field import HeightField
from sf_brax.tools.viewing.parts import Floats
from sf_brax.tools.viewing.scene import Scene

HALF_ANGLE = math.radians(19)  # of the camera's field of view
SUN = np.array([-0.35, -0.45, 0.82]) / math.hypot(-0.35, -0.45, 0.82)
MAX_SECONDS = 600  # of a replay
_STEADYING_SECONDS = 0.3  # on each side of a frame
_MARGIN = 1.15
_HEIGHT_FIELD_CELLS = 128


@dataclass(frozen=True)
class Episode:
    poses: Floats  # before each step
    returns: Floats | None = None  # so far; the last is the whole return


@dataclass(frozen=True)
class Clip:
    scene: Scene
    fps: int
    poses: Floats  # [frame, pair, 2, 3]
    episodes: npt.NDArray[np.int64]  # [frame]: which episode it shows, from 0
    returns: Floats | None  # [frame]: of that episode, so far
    targets: Floats  # [frame, 3]: where the camera looks
    distance: float  # from the camera to its target

    def ground_near(self) -> HeightField | None:
        """Return only the part of the height field that the camera comes near."""
        field = self.scene.height_field
        return field and field.around(self.targets[:, :2], _HEIGHT_FIELD_CELLS)


def _in_real_time(values: Floats, step_seconds: float, fps: int) -> Floats:
    """Interpolate values at each step to each frame."""
    count = max(math.ceil(len(values) * step_seconds * fps - 1e-3), 1)
    steps = np.minimum(np.arange(count) / (fps * step_seconds), len(values) - 1)
    before = steps.astype(int)
    after = np.minimum(before + 1, len(values) - 1)
    share = (steps - before).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[before] * (1 - share) + values[after] * share)


def _middle(points: Floats, axes: tuple[int, ...]) -> Floats:
    return np.asarray((points.min(axes) + points.max(axes)) / 2)


def _followed(poses: Floats, fps: int) -> Floats:
    """Return the robot's middle, averaged over a centred window, so the camera does not lag."""
    reach = round(_STEADYING_SECONDS * fps)
    weights = np.hanning(2 * reach + 3)[1:-1]
    path = np.pad(_middle(poses, (1, 2)), ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
    return np.stack([np.convolve(x, weights / weights.sum(), "valid") for x in path.T], 1)


def make_clip(scene: Scene, played: Sequence[Episode], fps: int, frames: int | None = None) -> Clip:
    parts = [_in_real_time(episode.poses, scene.step_seconds, fps) for episode in played]
    returns = [
        np.append(_in_real_time(episode.returns, scene.step_seconds, fps)[:-1], episode.returns[-1])
        for episode in played
        if episode.returns is not None
    ]
    poses = np.concatenate(parts)[:frames]
    framed = scene.in_view(poses)
    if scene.view.follows:
        targets = np.concatenate([_followed(scene.in_view(part), fps) for part in parts])[:frames]
        if not scene.height_field:  # the height stays steady in a gait, and gives way to a leap
            height = np.median(targets[:, 2])
            targets[:, 2] = np.maximum(height, targets[:, 2] - (height - scene.floor) / 2)
    else:
        targets = np.tile(_middle(framed, (0, 1, 2)), (len(poses), 1))
    reaches = np.linalg.norm(framed - targets[:, None, None], axis=-1) + scene.reaches[:, None]
    distance = _MARGIN * np.quantile(reaches.max((1, 2)), 0.98) / math.sin(HALF_ANGLE)
    episodes = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[:frames]
    so_far = np.concatenate(returns)[:frames] if returns else None
    return Clip(scene, fps, poses, episodes, so_far, targets, float(distance))
