"""The model card: what a run is, how well it plays, and how to get it."""

import logging
import shlex
import statistics
from dataclasses import dataclass
from pathlib import Path

from sf_brax import extras
from sf_brax.config.env_settings import OWN_TIME_LIMIT
from sf_brax.config.option import option
from sf_brax.config.settings import Config
from sf_brax.envs import names as env_names
from sf_brax.envs.registry import source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.tools.hub.place import Place

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CardSettings:
    """Model card"""

    train_script: str = option("sf_brax.train", "The module that the card says to train with")
    enjoy_script: str = option("sf_brax.enjoy", "The module that the card says to play with")

    def __post_init__(self) -> None:
        for flag, module in vars(self).items():
            if not all(part.isidentifier() for part in module.split(".")):
                raise UsageError(f"--{flag} must be a module's name, not {module!r}.")


@dataclass(frozen=True)
class Score:
    returns: list[float]
    policy: int
    deterministic: bool


def can_film() -> bool:
    """Tell whether a video can be made. If not, the log says what to install."""
    try:
        extras.require("video", "The upload will have no video, which")
    except UsageError as lack:
        log.warning("%s", lack)
        return False
    return True


def _metadata(spec: EnvSpec, algo: str, score: str | None) -> str:
    env, library = spec.short_name, source_of(spec.name).library
    text = f"""\
library_name: sf_brax
pipeline_tag: reinforcement-learning
tags: [reinforcement-learning, deep-reinforcement-learning, {library}, {env}]
"""
    results = f"""\
model-index:
- name: {algo}
  results:
  - task: {{type: reinforcement-learning, name: reinforcement-learning}}
    dataset: {{type: {env}, name: {env}}}
    metrics:
    - {{type: mean_reward, name: mean_reward, value: "{score}", verified: false}}
"""
    return f"---\n{text}{results if score else ''}---"


def model_card(
    config: Config,
    place: Place,
    frames: int,
    result: Score | None,
    scripts: CardSettings,
    video: str | None,
    bundle: str | None,
) -> str:
    """`video` and `bundle` are their names on the Hub."""
    env, score = config.env, None
    source = policy = shlex.quote(f"--load_from_hub={place}")
    spec = env_spec(env)
    origin = source_of(spec.name).origin
    paragraphs = [
        f"# {config.loss.algo} on {spec.short_name}",
        f"A policy for {origin} {spec}, trained with sf_brax for {frames:,} frames. "
        "Its settings are in `config.json`, and its checkpoints have Sample Factory's format.",
    ]
    if code := env_names.parts(env.env)[0]:
        paragraphs.append(
            f"The env's code is not here: `--env` names your copy of `{Path(code).name}`."
        )
        source = policy = (
            f"{source} {shlex.quote('--env=' + env.env.replace(code, Path(code).name, 1))}"
        )
    if result and result.returns:
        score = (
            f"{statistics.fmean(result.returns):.2f} +/- {statistics.pstdev(result.returns):.2f}"
        )
        actions = "mean" if result.deterministic else "sampled"
        limit = f" of up to {env.episode_length:,} steps" * (env.episode_length != OWN_TIME_LIMIT)
        paragraphs.append(
            f"Policy {result.policy} has a return of **{score}** (mean and standard deviation of "
            f"{len(result.returns)} episodes{limit}, with {actions} actions)."
        )
        policy += f" --policy_index={result.policy}" if result.policy else ""
    if video:
        paragraphs.append(f"[Watch it play]({video}).")
    if bundle:
        paragraphs.append(
            f"[`{bundle}`]({bundle}) has its model, its controller and the policy in C."
        )
    commands = [
        f"python -m {scripts.enjoy_script} {policy} --save_video",
        f"python -m sf_brax.export {policy} --output=policy.onnx",
        f"python -m {scripts.train_script} {source} --train_for_env_steps={2 * frames}",
    ]
    paragraphs += ["To watch it, export it, or train it further:", "    " + "\n    ".join(commands)]
    return "\n\n".join([_metadata(spec, config.loss.algo, score), *paragraphs]) + "\n"
