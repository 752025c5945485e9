"""The listeners that a run's settings ask for."""

from collections.abc import Callable

from sf_brax.config.settings import Config
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener, Listeners
from sf_brax.tools.hub.training import uploader
from sf_brax.tools.listeners.diagnostics import Diagnostics
from sf_brax.tools.listeners.wandb_mirror import WandbMirror

_PLOT_REST = 30.0  # seconds; without it, plots of best checkpoints take 4% of two cores


def chosen_listeners(config: Config, folder: RunFolder, stopping: Callable[[], bool]) -> Listener:
    """Make the listeners, the slowest to close last. A missing extra raises `UsageError`."""
    chosen = [
        Diagnostics.of_policies(config, folder, _PLOT_REST) if config.report.diagnostics else None,
        WandbMirror(config) if config.wandb.with_wandb else None,
        uploader(config, stopping, folder),
    ]
    return Listeners(filter(None, chosen))
