"""Play a trained policy and report its return: `python -m sf_brax.enjoy --env walker2d`."""

import dataclasses
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.config.flags import parse_flags
from sf_brax.config.option import option, options_of
from sf_brax.config.resolve import resolve, run_location
from sf_brax.config.settings import OPTIONS
from sf_brax.errors import UsageError, suggestion
from sf_brax.hardware.devices import use_gpu
from sf_brax.runs import checkpoint_files, config_file
from sf_brax.runs.log import logging_to_console

__all__ = ["main"]
log = logging.getLogger("sf_brax.enjoy")
_DESCRIPTION = """Play a run's policy and report its mean return. The settings come from the run's
config.json; sf_brax.train's env flags, such as --episode_length or --pipeline, replace them."""
_AGENTS, _MAX_AGENTS = 64, 65536


@dataclass(frozen=True, kw_only=True)
class EnjoySettings:
    """Playing"""

    env: str = option("", "Brax env, such as walker2d")
    experiment: str = option("", "Name of the run's folder (default: the env's name)")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    load_checkpoint_kind: str = option("latest", "Which to load", choices=("latest", "best"))
    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    seed: int = option(0, "Seeds the envs and the actions", low=0)
    env_agents: int = option(_AGENTS, "Agents that play at once", low=1, high=_MAX_AGENTS)
    max_num_episodes: int = option(_AGENTS, "Episodes to average over", low=1)
    max_num_frames: int = option(10**9, "Stop after this many steps of all agents", low=1)
    eval_deterministic: bool = option(False, "Take the mean action instead of sampling")
    no_render: bool = option(False, "Only report the return, which is all that enjoy does")


@dataclass(frozen=True, kw_only=True)
class _NotBuilt:
    """Sample Factory's flags for what enjoy cannot do. Only their defaults are accepted."""

    save_video: bool = option(False, "")
    push_to_hub: bool = option(False, "")
    policy_index: int = option(0, "")
    fps: int = option(0, "")
    video_frames: int = option(10**9, "")
    video_name: str | None = option(None, "")
    hf_repository: str | None = option(None, "")
    train_script: str | None = option(None, "")
    enjoy_script: str | None = option(None, "")


def _enjoy(typed: Mapping[str, Any]) -> None:
    for name, unbuilt in options_of(_NotBuilt).items():
        if typed.get(name, unbuilt.default) != unbuilt.default:
            raise UsageError(f"--{name} is not supported: enjoy only reports a policy's return.")
    settings = EnjoySettings(**{k: typed[k] for k in options_of(EnjoySettings) if k in typed})
    location = run_location(typed)
    folder = Path(location["train_dir"], location["experiment"])
    found = checkpoint_files.newest(folder, settings.load_checkpoint_kind)
    if not found:
        others = [path.parent.name for path in folder.parent.glob(f"*/{config_file.NAME}")]
        hint = suggestion(folder.name, set(others) - {folder.name}, "--experiment=")
        raise UsageError(
            f"There is no checkpoint in {folder}.{hint} Check --train_dir and --experiment, or "
            "train first."
        )
    saved = config_file.read(folder)
    if saved and typed.get("env", saved.values.get("env")) != saved.values.get("env"):
        raise UsageError(f"{folder} was trained on {saved.values.get('env')}, not {typed['env']}.")
    # A resume could not change these, or would fit its batches to them. Playing is free to.
    changes = {k: typed[k] for k in ("pipeline", "env_agents") if k in typed}
    config = resolve({k: v for k, v in typed.items() if k in OPTIONS and k not in changes}, saved)
    config = dataclasses.replace(config, env=dataclasses.replace(config.env, **changes))
    if not settings.no_render:
        log.warning("There is no rendering: reporting the return only, as with --no_render.")
    on_gpu = use_gpu(settings.device)
    log.info("Loading state from checkpoint %s...", found.path)
    from sf_brax.evaluation import play  # imports torch, which bad input should not wait for

    agents = min(settings.env_agents, settings.max_num_episodes)
    limits = settings.max_num_episodes, settings.max_num_frames
    returns = play(
        config, found, on_gpu, agents, *limits, settings.seed, settings.eval_deterministic
    )
    if not returns:
        raise UsageError("No episode ended within --max_num_frames. Raise it.")
    mean = sum(returns) / len(returns)
    log.info(
        "%d episodes, with returns from %.3f to %.3f", len(returns), min(returns), max(returns)
    )
    log.info("Avg episode reward: %.3f, avg true_objective: %.3f", mean, mean)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log:
        run_log.append_to(None)
        try:
            hidden = OPTIONS | options_of(_NotBuilt)
            _enjoy(
                parse_flags(argv, "python -m sf_brax.enjoy", _DESCRIPTION, [EnjoySettings], hidden)
            )
        except UsageError as error:
            log.error("Error: %s", error)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
