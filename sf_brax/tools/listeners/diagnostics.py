"""Each kept checkpoint gets a folder of plots, which is deleted with the checkpoint."""

import contextlib
import logging
import re
import threading
from collections.abc import Callable
from pathlib import Path

from sf_brax.config.settings import Config
from sf_brax.errors import Failed
from sf_brax.processes.service import Service, ends_within
from sf_brax.runs import own_files
from sf_brax.runs.folders import RunFolder, make_inside
from sf_brax.runs.listener import Listener, SavedCheckpoint
from sf_brax.tools.inspection.checkpoints import find_checkpoints

log = logging.getLogger(__name__)
_PLOTTER = "sf_brax.tools.listeners.diagnostics_plots:Plotter"
_LOWEST_PRIORITY = 19
_LAST_SECONDS = 2.5, 6.0  # for a finished run's plots: at the lowest priority, then at its own
_OWN_FOLDER = re.compile(r"step_(\d+)|\.step_\d+\.partial")
_Key = tuple[int, int]  # a policy, and its env steps


class Diagnostics(Listener):
    """A thread has the plots drawn in another process, newest first, and writes them."""

    def __init__(
        self,
        run: RunFolder,
        subject: Callable[[int, int], str],
        policies: int = 1,
        plotter: str = _PLOTTER,
        rest: float = 0,
    ) -> None:
        """`subject` titles the plots of a policy at a step. `plotter` names the drawing class.

        It waits `rest` seconds after each drawing. Many best checkpoints are replaced by then.
        """
        self._rest = rest
        self._run, self._subject, self._policies, self._drawer = run, subject, policies, plotter
        self._plotter = Service(plotter, _LOWEST_PRIORITY)
        self._pending: dict[_Key, object] = {}
        self._drawn: set[_Key] = set()  # a snapshot may be saved as the latest and as the best
        self._changed, self._closing, self._warned = threading.Condition(), False, False
        self._thread = threading.Thread(target=self._work, daemon=True)

    @classmethod
    def of_policies(
        cls, config: Config, run: RunFolder | None = None, rest: float = 0
    ) -> "Diagnostics":
        env, policies = config.env.env, config.population.num_policies

        def subject(policy: int, step: int) -> str:
            return f"{f'{env}, policy {policy},' if policies > 1 else env} at {step:,} frames"

        return cls(run or config.folder, subject, policies, rest=rest / policies)

    def begin(self) -> None:
        self._thread.start()

    def checkpoint_saved(self, saved: SavedCheckpoint) -> None:
        if sample := saved.snapshot.sample:
            key = saved.policy, saved.snapshot.env_steps
            kept = self._kept(saved.policy)
            with self._changed:
                self._pending = {
                    (policy, step): waiting
                    for (policy, step), waiting in self._pending.items()
                    if policy != saved.policy or step in kept
                } | {key: sample}
                self._changed.notify()

    def close(self, hurried: Callable[[], bool]) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        if not ends_within(self._thread, _LAST_SECONDS[0], hurried) and not hurried():
            # Other jobs are starving it, and a process cannot take its priority back.
            starved, self._plotter = self._plotter, Service(self._drawer)
            starved.kill()
            if not ends_within(self._thread, _LAST_SECONDS[1], hurried) and not hurried():
                self._warn("the last plots took too long")
        self._plotter.kill()
        self._thread.join(0.2)

    def _warn(self, cause: str) -> None:
        if not self._warned:
            log.warning("Some checkpoints get no plots in %s: %s.", self._folder(0), cause)
        self._warned = True

    def _folder(self, policy: int) -> Path:
        return Path(self._run, "diagnostics", f"p{policy}" if policy else "")

    def _kept(self, policy: int) -> set[int]:
        return {checkpoint.step for checkpoint in find_checkpoints(Path(self._run), policy)}

    def _work(self) -> None:
        while True:
            self._prune()
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                if not self._pending or self._plotter.killed:
                    break
                key, sample = next(reversed(self._pending.items()))
            plotter = self._plotter
            try:
                self._draw(plotter, key, sample)
            except Failed as failure:
                if plotter.killed:
                    continue
                self._warn(failure.clause)
            except OSError as error:
                self._warn(str(error.strerror))
            with self._changed:
                self._pending.pop(key, None)
                self._changed.wait_for(lambda: self._closing, self._rest)
        self._prune()

    def _draw(self, plotter: Service, key: _Key, sample: object) -> None:
        if key in self._drawn:
            return
        policy, step = key
        images = plotter.call("draw", sample, self._subject(policy, step))
        target = self._folder(policy) / f"step_{step}"
        partial = target.with_name(f".{target.name}.partial")
        make_inside(Path(self._run), partial)
        for name, image in images.items():
            (partial / name).write_bytes(image)
        if target.exists():  # it may hold files of the user's
            for name in images:
                (partial / name).replace(target / name)
            own_files.delete_plots(partial)
        else:
            partial.rename(target)
        self._drawn.add(key)

    def _prune(self) -> None:
        for policy in range(self._policies):
            with contextlib.suppress(OSError):
                kept = self._kept(policy)
                for folder in list(self._folder(policy).iterdir()):
                    match = _OWN_FOLDER.fullmatch(folder.name)
                    if match and not (match[1] and int(match[1]) in kept):
                        own_files.delete_plots(folder)
                self._drawn = {key for key in self._drawn if key[0] != policy or key[1] in kept}
