"""Makes the README's strips of frames, from the example robots.

python -m benchmarks.pictures                               # all, training any run that is missing
python -m benchmarks.pictures dance=train_dir/pup_dance     # one, from a run of yours
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.harness import Command
from sf_brax.envs.specify import env_spec
from sf_brax.policy.trained import find_trained
from sf_brax.tools.viewing.clip import Episode, make_clip
from sf_brax.tools.viewing.env_scene import EnvScene
from sf_brax.tools.viewing.raytrace import Tracer
from sf_brax.tools.viewing.recording import Length, Playback, record

ROOT = Path(__file__).parents[1]
PUP, PICKER = ROOT / "examples/pup.urdf", ROOT / "examples/picker.urdf"
SIDE, GAP, OVERSAMPLING = 300, 6, 2


class Strip(NamedTuple):
    env: str
    seconds: tuple[float, ...]  # of each frame, from the episode's start
    seed: int = 0
    zoom: float = 1.0
    turn: float = 0.0  # of the camera from its usual place, in degrees
    command: tuple[float, ...] = ()
    aside: float = 0.0  # a ghost is drawn this many metres to the left, or the robot would hide it


STRIPS = {
    "walk": Strip(f"velocity:{PUP}", (2.0, 2.5, 3.0, 3.5, 4.0), zoom=1.2, command=(0.6, 0.0, 0.5)),
    "dance": Strip(
        str(ROOT / "examples/pup_dance.toml"),
        (0.7, 1.6, 2.85, 4.08, 5.65),
        zoom=1.08,
        turn=15,
        aside=0.4,
    ),
    "recover": Strip(f"recover:{PUP}", (0.0, 0.3, 0.6, 0.9, 1.6), seed=2, zoom=1.45, turn=25),
    "lift": Strip(f"lift:{PICKER}", (0.0, 0.4, 0.65, 1.0, 2.0), seed=2, zoom=1.35),
}


def played(strip: Strip, run: Path) -> tuple[EnvScene, Episode]:
    place = {"train_dir": str(run.parent), "experiment": run.name}
    if not run.exists():
        Command("sf_brax.train", place | {"env": strip.env, "seed": 101}).succeed()
    calm = "{}" if strip.env.startswith("lift:") else '{"random.push": 0.0}'
    trained = find_trained(place | {"command": strip.command, "env_kwargs": calm})
    scene = EnvScene(env_spec(trained.config.env))
    playback = Playback(trained, on_gpu=False, seed=strip.seed, deterministic=True)
    return scene, record(playback, scene, Length(seconds=max(strip.seconds) + 1))[0]


def frames(strip: Strip, scene: EnvScene, episode: Episode, side: int) -> list[Image.Image]:
    pairs = [1] * len(scene.radii) + [2] * len(scene.solids)  # of points, in a pose
    poses = episode.poses.copy()
    poses[:, np.repeat(scene.is_ghost, pairs), :, 1] += strip.aside
    clip = make_clip(scene, [Episode(poses)], round(1 / scene.step_seconds))
    usual = scene.view
    scene.view = dataclasses.replace(usual, azimuth=usual.azimuth + strip.turn)
    tracer = Tracer(scene, clip.distance / strip.zoom, side)
    scene.view = usual
    chosen = np.rint(np.array(strip.seconds) * clip.fps).astype(int)
    return [Image.fromarray(tracer.draw(clip.poses[k], clip.targets[k])) for k in chosen]


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    joined = Image.new("RGB", (len(images) * (SIDE + GAP) - GAP, SIDE), "white")
    for number, image in enumerate(images):
        joined.paste(image.resize((SIDE, SIDE)), (number * (SIDE + GAP), 0))
    return joined


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="*", default=list(STRIPS), metavar="NAME[=RUN]")
    parser.add_argument("--folder", type=Path, default=ROOT / "docs/media")
    args = parser.parse_args()
    runs = dict(each.partition("=")[::2] for each in args.pictures)
    if unknown := runs.keys() - STRIPS.keys():
        parser.error(f"there is no picture {min(unknown)}. Choose from {', '.join(STRIPS)}.")
    for name, run in runs.items():
        strip, path = STRIPS[name], args.folder / f"{name}.jpg"
        scene, episode = played(strip, Path(run or f"train_dir/pictures/{name}"))
        images = frames(strip, scene, episode, OVERSAMPLING * SIDE)
        side_by_side(images).save(path, quality=90, subsampling=0, optimize=True)
        print(f"{path}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
