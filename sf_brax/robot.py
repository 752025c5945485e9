"""`sf-brax robot FILE` shows what training would infer of a robot. It loads no JAX or torch."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax import extras
from sf_brax.clips.clip import Clip
from sf_brax.clips.loading import robot_and_clips
from sf_brax.clips.settings import FILE, FPS, is_setting
from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.option import options_of
from sf_brax.envs.arguments import dotted
from sf_brax.envs.sources.tasks.task_file import is_task_file, kind_in, read_task_file
from sf_brax.errors import Failed, UsageError, first_few
from sf_brax.robots import arm
from sf_brax.robots.all_driven import load_all_driven
from sf_brax.robots.inference import load_robot, with_looks
from sf_brax.robots.own_motors import USUAL_STEP
from sf_brax.robots.report import report
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import GROUP, RobotSettings, robot_settings
from sf_brax.robots.skeleton import joints_to
from sf_brax.robots.standing import stand
from sf_brax.tasks.kinds import KINDS, VELOCITY
from sf_brax.tasks.settings import check_bounds
from sf_brax.tools.policy_command import output_path, write_output
from sf_brax.tools.portrait import choices, clip_facts
from sf_brax.tools.portrait.picture import picture
from sf_brax.tools.viewing.kinematic import qpos_footage, qpos_page

__all__ = ["main"]
_DESCRIPTION = """Show a robot as training would see it: its legs, wheels, pose and motors, what was
guessed or replaced, whether it stands, and its clips. The exit code is 2 if training would refuse
it."""
_STDOUT = "-"
_MOTION, _RECOVER, _LIFT = "motion", "recover", "lift"
_SUFFIXES = {
    "png": (".png",),
    "toml": (".toml",),
    "html": (".html", ".htm"),
    "video": (".mp4", ".gif"),
}
_STEP = {"control.seconds": 4 * USUAL_STEP, "control.substeps": 4}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sf-brax robot", description=_DESCRIPTION, allow_abbrev=False)
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        help="A URDF, an MJCF or a task file, or a name in MuJoCo Menagerie. It may begin with a "
        "task, as in lift:arm.urdf",
    )
    add(
        "--env_kwargs",
        "--env-kwargs",
        default="{}",
        metavar="JSON",
        help="Settings, as in training",
    )
    add("--png", metavar="FILE", help="Draw the pose, with the training shapes over the file's own")
    add(
        "--toml", metavar="FILE", nargs="?", const=_STDOUT, help="Write every choice as a task file"
    )
    add("--json", action="store_true", help="Print the facts as JSON")
    add("--fixed_base", "--fixed-base", action="store_true", help="Fix its base, as for one arm")
    add("--clip", metavar="FILE", help=f"Check a motion clip, or a folder of them ({FILE})")
    add("--fps", type=float, metavar="N", help=f"The rate of a clip that states none ({FPS})")
    add("--html", metavar="FILE", help="Play the clips with no physics, on a web page")
    add("--video", metavar="FILE", help="Play the clips with no physics, in an .mp4 or .gif file")
    return parser


def _given(flags: argparse.Namespace) -> tuple[str, str, dict[str, Any]]:
    """Return the kind of task, the robot's file or name, and the settings by dotted name."""
    kind, _, name = flags.file.partition(":")
    if kind not in KINDS or not name:
        kind, name = "", flags.file
    given = dict[str, Any]()
    if is_task_file(name):
        path = Path(name).expanduser().absolute()
        name, given = read_task_file(path, kind)
        kind = kind or kind_in(path).replace(VELOCITY, "")
    given |= dotted(json.loads(options_of(EnvSettings)["env_kwargs"].parse(flags.env_kwargs)))
    given |= {k: x for k, x in {FILE: flags.clip, FPS: flags.fps}.items() if x is not None}
    has_clips = flags.html or flags.video or any(map(is_setting, given))
    kind = kind or (_MOTION if has_clips else VELOCITY)
    if has_clips and kind != _MOTION:
        raise UsageError(
            f"Only {_MOTION}: has clips to check and play. Name it in place of {kind}:."
        )
    if flags.fixed_base and kind in (_MOTION, _RECOVER):
        raise UsageError(f"{kind}: needs a robot whose base floats. Leave out --fixed_base.")
    check_bounds(given)
    for setting in _STEP.keys() & given.keys():
        if type(given[setting]) not in (int, float):
            raise UsageError(f"{setting} must be a number, not {json.dumps(given[setting])}.")
    return kind, name, given


def _output(name: str | None, flag: str) -> Path | None:
    if name is None or (name, flag) == (_STDOUT, "toml"):
        return None
    path = output_path(Path(name).expanduser(), f"--{flag}", _SUFFIXES[flag])
    if (
        flag == "toml"
        and path.exists()
        and not choices.is_as_written(path.read_text("utf-8", "replace"))
    ):
        raise UsageError(f"--toml would replace {path}, which has your edits. Give another name.")
    return path


def _is_one_arm(robot: Robot) -> bool:
    """An arm's chain forks only near its end, if at all."""
    paths = [joints_to(robot.links, k)[:3] for k in range(1, len(robot.links))]
    return len({k for path in paths for k in path}) <= 3 and len({x[0] for x in paths}) == 1


def _loaded(name: str, settings: RobotSettings, is_fixed: bool) -> Robot:
    try:
        return load_robot(name, settings, walks=not is_fixed)
    except UsageError as refusal:
        if is_fixed or settings.feet:
            raise
        try:
            fixed = load_robot(name, settings, walks=False)
        except UsageError:
            raise refusal from None
        if not _is_one_arm(fixed):
            raise
        return fixed


def _robot_and_clips(
    kind: str, name: str, given: dict[str, Any], is_fixed: bool
) -> tuple[Robot, tuple[Clip, ...]]:
    if kind == _MOTION:
        return robot_and_clips(name, _STEP | given)
    if kind == _RECOVER:
        return load_all_driven(name, robot_settings(given)), ()
    if kind == _LIFT:
        return arm.ready_to_lift(name, arm.arm_settings(given), robot_settings(given)).robot, ()
    return _loaded(name, robot_settings(given), is_fixed), ()


def _path_from(name: str, task_file: Path | None) -> str:
    """A task file names other files by a path from its own folder."""
    path = Path(name).expanduser().absolute()
    return os.path.relpath(path, task_file.absolute().parent.resolve()) if task_file else str(path)


def _task_file(robot: Robot, kind: str, name: str, given: dict[str, Any], path: Path | None) -> str:
    passed_on = ({} if kind == VELOCITY else {"task": kind}) | given
    if kind == _MOTION:
        passed_on[FILE] = _path_from(given[FILE], path)
    file = name if name.isidentifier() else _path_from(name, path)
    return choices.task_file(robot, file, robot_settings(given), passed_on)


def _play(
    robot: Robot, clips: Sequence[Clip], seconds: float, page: Path | None, video: Path | None
) -> None:
    model = robot.original_spec(None, USUAL_STEP).compile()
    motions, place = [], clips[0].qpos[0, :2]
    for clip in clips:  # each begins where the last one ended, so that the camera can follow
        motions.append(qpos := clip.qpos.copy())
        qpos[:, :2] += place - qpos[0, :2]
        place = qpos[-1, :2]
    qpos, names = np.vstack(motions), first_few([x.name for x in clips])
    if page:
        subtitle = f"On {robot.file_name}, with no physics"
        write_output(page, qpos_page(model, qpos, 1 / seconds, names, subtitle))
    if video:
        from sf_brax.tools.viewing.video import as_gif, as_mp4  # which need an extra

        encode = as_gif if video.suffix.lower() == ".gif" else as_mp4
        write_output(video, encode(qpos_footage(model, qpos, 1 / seconds)))


def _show(flags: argparse.Namespace) -> None:
    if flags.json and flags.toml == _STDOUT:
        raise UsageError("--json and --toml would both print. Give --toml a file.")
    png, toml, page, video = (_output(getattr(flags, flag), flag) for flag in _SUFFIXES)
    if video:
        extras.require("video", "--video")
    kind, name, given = _given(flags)
    settings, seconds = robot_settings(given), (_STEP | given)["control.seconds"]
    robot, clips = _robot_and_clips(kind, name, given, flags.fixed_base)
    timestep = seconds / (_STEP | given)["control.substeps"]
    # The other tasks choose their own shapes, so nothing is said of those.
    shapes = settings.shapes if kind == VELOCITY or "robot.shapes" in given else "original"
    shapes = "original" if (kind, shapes) == (_LIFT, "simple") else shapes  # its notes tell
    is_simple = shapes == "simple"
    stood = stand(robot, timestep, is_simple) if robot.floats else None
    text = _task_file(robot, kind, name, given, toml)
    of_clips = [clip_facts.facts(robot, clip, seconds) for clip in clips]
    if png:
        write_output(png, picture(robot, is_simple))
    if toml:
        write_output(toml, text.encode())
    if flags.json:
        print(json.dumps(choices.facts(robot, stood) | {"clips": of_clips}, indent=2))
    elif flags.toml == _STDOUT:
        print(text, end="")
    else:
        print(report(robot, stood, shapes))
        if clips:
            print(clip_facts.table(of_clips))
        if not robot.floats and kind == VELOCITY:
            print(
                "It cannot follow a velocity. Try lift:, or a Task of your own: see docs/tasks.md."
            )
        read = (*_STEP, *(arm.NAMES if kind == _LIFT else ()))
        if others := [x for x in given if not (x.startswith(GROUP) or x in read or is_setting(x))]:
            print(
                f"These do not shape the robot, and only training reads them: {first_few(others)}."
            )
    if page or video:
        _play(with_looks(robot, name, settings), clips, seconds, page, video)
    if stood and settings.must_stand:
        stood.refuse_if_fallen(robot)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    try:
        _show(_parser().parse_args(argv))
    except (UsageError, Failed) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
