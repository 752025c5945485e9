"""A clock for long benchmarks, which may be suspended with Ctrl-Z and continued later."""

import threading
import time

_TICK = 0.02
_SUSPENDED = 0.15  # a tick this late, without CPU time to show for it, means we were not running


class RunningClock:
    """Seconds since its creation, without those in which this process was suspended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds = 0.0
        self._wall, self._cpu = time.monotonic(), time.process_time()
        threading.Thread(target=self._keep_ticking, daemon=True).start()

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(_TICK)
            self()

    def __call__(self) -> float:
        with self._lock:
            wall, cpu = time.monotonic(), time.process_time()
            passed = wall - self._wall
            self._seconds += min(passed, cpu - self._cpu) if passed > _SUSPENDED else passed
            self._wall, self._cpu = wall, cpu
            return self._seconds
