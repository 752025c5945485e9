"""Play a trained policy, film it and share it: `python -m sf_brax.enjoy --env walker2d`."""

import contextlib
import functools
import logging
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sf_brax import extras
from sf_brax.config.option import option, settings_of
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import JaxSource, PythonSource
from sf_brax.errors import Failed, UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.policy.trained import Trained
from sf_brax.tools.bundle.offer import write_if_offered
from sf_brax.tools.hub.card import CardSettings, Score, can_film, model_card
from sf_brax.tools.hub.place import BUNDLE, VIDEO, upload_place
from sf_brax.tools.hub.repository import Repository
from sf_brax.tools.policy_command import (
    CommandChoice,
    chosen_policy,
    output_path,
    run_command,
    write_output,
)
from sf_brax.tools.viewing.live.server import check_port, serve

if TYPE_CHECKING:
    from sf_brax.tools.viewing.recorder import ReplayRecorder

__all__ = ["main"]
log = logging.getLogger("sf_brax.enjoy")
_DESCRIPTION = """Play a run's policy and report its mean return; film it, or upload it. The
settings come from the run's config.json; sf_brax.train's env flags, such as --episode_length or
--pipeline, replace them."""
_AGENTS, _MAX_AGENTS = 64, 65536
_VIDEO_FPS, _MAX_GIF_FPS = 30, 50


@dataclass(frozen=True, kw_only=True)
class PlaySettings:
    """Playing"""

    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    seed: int = option(0, "Seeds the envs and the actions", low=0)
    env_agents: int = option(_AGENTS, "Agents that play at once", low=1, high=_MAX_AGENTS)
    max_num_episodes: int = option(_AGENTS, "Episodes to average over", low=1)
    max_num_frames: int = option(10**9, "Stop after this many steps of all agents", low=1)
    eval_deterministic: bool = option(False, "Take the mean action instead of sampling")
    no_render: bool = option(False, "Only report the return, without a hint on how to watch")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """Replays, which run in real time"""

    save_video: bool = option(False, "Write a video")
    video_name: str = option(VIDEO, "An .mp4 or .gif file, relative to the run's folder")
    video_frames: int = option(-1, "The replay's length in frames (-1: one episode)", low=-1)
    fps: int = option(0, f"Frames per second of the video (0: {_VIDEO_FPS})", low=0, high=240)
    brax_render_res: int | None = option(
        None, "The video's width (default: 480, or a Gymnasium env's own)", low=16, high=2048
    )
    renderer: str = option(
        "auto",
        "mujoco films the robot's own meshes with OpenGL, and tracer simple shapes without. auto "
        "takes mujoco if there is a graphics card",
        choices=("auto", "mujoco", "tracer"),
    )
    html: str | None = option(
        None, "Write a replay as a web page: in 3D, or Gymnasium's as a video"
    )

    @property
    def rate(self) -> int:
        return self.fps or _VIDEO_FPS

    @property
    def is_gif(self) -> bool:
        return self.video_name.lower().endswith(".gif")

    def __post_init__(self) -> None:
        if self.video_frames == 0:
            raise UsageError("--video_frames must be at least 1, or -1 for one episode.")
        if self.is_gif and self.rate > _MAX_GIF_FPS:
            raise UsageError(f"--fps may be at most {_MAX_GIF_FPS} for a GIF, or browsers slow it.")


@dataclass(frozen=True, kw_only=True)
class LiveSettings:
    """Live, in a browser"""

    live: bool = option(False, "Serve a 3D view to drive the policy in, until Ctrl-C")
    port: int = option(8080, "Of that view, on the loopback", low=1, high=65535)


@dataclass(frozen=True, kw_only=True)
class PushSettings:
    """Hugging Face Hub"""

    push_to_hub: bool = option(False, "Upload the run, with a model card and a video")
    hf_repository: str | None = option(None, "OWNER/NAME (default: the run's own, or $HF_REPO)")
    hf_folder: str | None = option(None, "The run's folder in the repository (default: its top)")
    hf_bundle: bool = option(False, "Upload the bundle too, with the robot's model and meshes")


def _report_returns(trained: Trained, settings: PlaySettings, on_gpu: bool) -> list[float]:
    from sf_brax.policy.evaluation import play

    agents = min(settings.env_agents, settings.max_num_episodes)
    limits = settings.max_num_episodes, settings.max_num_frames
    manner = settings.seed, settings.eval_deterministic
    returns = play(trained, on_gpu, agents, *limits, *manner)
    if returns:
        mean = sum(returns) / len(returns)
        log.info(
            "%d episodes, with returns from %.3f to %.3f", len(returns), min(returns), max(returns)
        )
        log.info("Avg episode reward: %.3f, avg true_objective: %.3f", mean, mean)
    return returns


def _recorder(
    trained: Trained, typed: Mapping[str, Any], on_gpu: bool, stack: contextlib.ExitStack
) -> "ReplayRecorder | None":
    """Return a recorder, or `None` if there is nothing to draw and only the upload wanted it."""
    from sf_brax.tools.viewing.recorder import ReplayRecorder
    from sf_brax.tools.viewing.recording import Length, Playback
    from sf_brax.tools.viewing.studio import opengl_for
    from sf_brax.tools.viewing.survey import NothingToDraw

    playing, settings = settings_of(PlaySettings, typed), settings_of(ReplaySettings, typed)
    length = Length(steps=playing.max_num_frames)
    if settings.video_frames > 0:
        seconds = settings.video_frames / settings.rate
        length = Length(typed.get("max_num_episodes", sys.maxsize), length.steps, seconds)
    playback = Playback(trained, on_gpu, playing.seed, playing.eval_deterministic)
    films_a_model = settings.save_video and isinstance(source_of(trained.config.env.env), JaxSource)
    if opengl := opengl_for(settings.renderer) if films_a_model else None:
        stack.callback(opengl.kill)
    try:
        return ReplayRecorder(playback, length, opengl)
    except NothingToDraw as lack:
        if settings.save_video or settings.html is not None:
            raise UsageError(
                f"{lack} To see its return alone, leave out --save_video and --html."
            ) from None
        log.warning("The upload has no video. %s", lack)
        return None


def _save_replays(
    recorder: "ReplayRecorder", settings: ReplaySettings, video: Path | None, page: Path | None
) -> None:
    if page:
        write_output(page, recorder.page())
        log.info("Replay page saved to %s", page)
    if video:
        from sf_brax.tools.viewing.video import as_gif, as_mp4

        frames = settings.video_frames if settings.video_frames > 0 else None
        footage = recorder.footage(settings.rate, settings.brax_render_res, frames)
        log.info("Drawing %d frames, %.1f s...", footage.count, footage.count / footage.fps)
        write_output(video, (as_gif if settings.is_gif else as_mp4)(footage))
        log.info("Replay video saved to %s!", video)


def _video_path(run: Path, name: str) -> Path:
    suffixes = (".mp4", ".gif")
    name = name if name.lower().endswith(suffixes) else f"{name}.mp4"
    return output_path(run / os.path.expanduser(name), "--video_name", suffixes)


def _writable_repository(trained: Trained, stack: contextlib.ExitStack) -> Repository:
    if not (place := upload_place(trained.config.hub)):
        raise UsageError("--push_to_hub needs --hf_repository=OWNER/NAME, or HF_REPO.")
    repository = stack.enter_context(contextlib.closing(Repository(place)))
    try:
        repository.check()
    except Failed as cause:
        raise (Failed if cause.passing else UsageError)(f"Cannot upload: {cause}") from None
    return repository


def _go_live(typed: Mapping[str, Any], port: int) -> None:
    for name in ("save_video", "html", "push_to_hub"):
        if typed.get(name):
            raise UsageError(f"--live plays until Ctrl-C. Run --{name} apart from it.")
    extras.require("live", "--live")
    check_port(port)
    manner = settings_of(PlaySettings, typed).seed, typed.get("eval_deterministic", True)
    serve(chosen_policy(typed), port, *manner, typed.get("load_checkpoint_kind", "latest"))


def _bundle(trained: Trained, stack: contextlib.ExitStack) -> Path | None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), BUNDLE)
    try:
        return folder if write_if_offered(trained, folder) else None
    except (UsageError, Failed) as cause:
        log.warning("The upload has no bundle. %s", cause)
        return None


def _enjoy(typed: Mapping[str, Any]) -> None:
    if (live := settings_of(LiveSettings, typed)).live:
        _go_live(typed, live.port)
        return
    playing, replays = settings_of(PlaySettings, typed), settings_of(ReplaySettings, typed)
    pushes, card = settings_of(PushSettings, typed).push_to_hub, settings_of(CardSettings, typed)
    if pushes and "command" in typed:
        raise UsageError("A model card reports the env's own commands. Leave out --command.")
    if pushes:
        extras.require("hub", "--push_to_hub")
    if replays.save_video:
        extras.require("video", "--save_video")
    films = replays.save_video or (pushes and can_film())
    page = video = None
    if replays.html is not None:
        page = output_path(Path(os.path.expanduser(replays.html)), "--html", (".html", ".htm"))
    on_gpu, trained = use_gpu(playing.device), chosen_policy(typed)
    if page and isinstance(source_of(trained.config.env.env), PythonSource):
        extras.require("video", "--html for a Gymnasium env")
    if films:
        video = _video_path(trained.config.folder, replays.video_name)
    if not (video or page or playing.no_render):
        log.warning("There is no live window. To watch, pass --live, --save_video or --html=FILE.")
    with contextlib.ExitStack() as stack:
        repository = _writable_repository(trained, stack) if pushes else None
        import torch  # bad input should not wait for it

        trained.model(torch.device("cpu"))  # refuses a bad file before the env is compiled
        recorder = _recorder(trained, typed, on_gpu, stack) if video or page else None
        video = video if recorder else None
        returns = _report_returns(trained, playing, on_gpu)
        if recorder:
            _save_replays(recorder, replays, video, page)
        elif not returns:
            raise UsageError("No episode ended within --max_num_frames. Raise it.")
        if repository:
            result = Score(returns, trained.policy, playing.eval_deterministic)
            frames = trained.found.contents.env_steps
            bundle = _bundle(trained, stack) if trained.config.hub.hf_bundle else None
            about = trained.config, repository.place, frames, result, card
            text = functools.partial(model_card, *about)
            repository.upload(trained.config.folder, text, video, bundle)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    groups = [PlaySettings, CommandChoice, LiveSettings, ReplaySettings, PushSettings, CardSettings]
    return run_command(_enjoy, argv, "python -m sf_brax.enjoy", _DESCRIPTION, groups)


if __name__ == "__main__":
    sys.exit(main())
