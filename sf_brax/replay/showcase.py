"""The child process that scores and films a finished run, for its model card."""

import statistics
from typing import Any

from sf_brax.evaluation import play
from sf_brax.files import write_atomically
from sf_brax.hardware.devices import use_gpu
from sf_brax.hub.child import serve
from sf_brax.hub.place import VIDEO
from sf_brax.replay.clip import make_clip
from sf_brax.replay.recording import Length, record
from sf_brax.replay.scene import Scene
from sf_brax.replay.trained import Trained, find_trained

_EPISODES, _MAX_STEPS, _SEED = 64, 10**9, 0
_SECONDS, _FPS, _SIZE = 20, 30, 480


def _returns(trained: Trained) -> list[float]:
    on_gpu = use_gpu(trained.config.placement.device)
    return play(
        trained.config, trained.found, on_gpu, _EPISODES, _EPISODES, _MAX_STEPS, _SEED, True
    )


def score(location: dict[str, Any], policies: int) -> tuple[list[float], int]:
    """The returns of the population's best policy, and its index."""
    scores = [_returns(find_trained(location | {"policy_index": i})) for i in range(policies)]
    best = max(scores, key=statistics.fmean)
    return best, scores.index(best)


def film(location: dict[str, Any], policy: int) -> None:
    from sf_brax.replay.video import as_mp4

    trained = find_trained(location | {"policy_index": policy})
    scene, on_gpu = Scene(trained.config.env.spec), use_gpu(trained.config.placement.device)
    played = record(trained, scene, on_gpu, Length(seconds=_SECONDS), _SEED, True)
    write_atomically(trained.config.folder / VIDEO, as_mp4(make_clip(scene, played, _FPS), _SIZE))


if __name__ == "__main__":
    serve({"score": score, "film": film})
