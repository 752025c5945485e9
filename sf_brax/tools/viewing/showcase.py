"""The child process that scores, films and bundles a finished run, for its model card."""

import statistics
from pathlib import Path
from typing import Any

from sf_brax.files import write_atomically
from sf_brax.hardware.devices import use_gpu
from sf_brax.policy.evaluation import play
from sf_brax.policy.trained import Trained, find_trained
from sf_brax.tools.bundle.offer import write_if_offered
from sf_brax.tools.hub.place import VIDEO
from sf_brax.tools.viewing.recorder import ReplayRecorder
from sf_brax.tools.viewing.recording import Length, Playback

_EPISODES, _MAX_STEPS, _SEED = 64, 10**9, 0
_SECONDS = 20


def _returns(trained: Trained) -> list[float]:
    on_gpu = use_gpu(trained.config.placement.device)
    return play(trained, on_gpu, _EPISODES, _EPISODES, _MAX_STEPS, _SEED, True)


def score(location: dict[str, Any], policies: int) -> tuple[list[float], int]:
    """Return the returns of the population's best policy, and its index."""
    scores = [_returns(find_trained(location | {"policy_index": i})) for i in range(policies)]
    best = max(scores, key=statistics.fmean)
    return best, scores.index(best)


def bundle(location: dict[str, Any], policy: int, folder: Path) -> bool:
    return write_if_offered(find_trained(location | {"policy_index": policy}), folder)


def film(location: dict[str, Any], policy: int) -> None:
    from sf_brax.tools.viewing.video import as_mp4

    trained = find_trained(location | {"policy_index": policy})
    playback = Playback(trained, use_gpu(trained.config.placement.device), _SEED, True)
    footage = ReplayRecorder(playback, Length(seconds=_SECONDS)).footage()
    write_atomically(trained.config.folder / VIDEO, as_mp4(footage))
