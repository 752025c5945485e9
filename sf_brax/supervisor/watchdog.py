"""Watchdogs decide from heartbeats whether a process has hung, and which component is to blame."""

from dataclasses import dataclass

from sf_brax.workers.heartbeat import Phase, Pulse, busiest

LONG_PHASE_DEADLINE = 1800.0  # seconds of starting or compiling
_LONGEST_TICK = 0.5  # a longer gap means that the whole job was suspended, and does not count


@dataclass(frozen=True)
class Hang:
    components: list[str]
    reason: str


class Watchdog:
    """A watchdog watches one process, whose components share a loop, so one beat speaks for all."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._beats, self._effort = -1, -1.0
        self._since_beat = self._since_effort = 0.0

    @property
    def is_beating(self) -> bool:
        return self._since_beat < self._patience / 2

    def check(self, elapsed: float, pulses: dict[str, Pulse], effort: float) -> Hang | None:
        """Look for a hang. `effort` is any number that grows as the process computes or reads."""
        elapsed, beats = min(elapsed, _LONGEST_TICK), sum(p.beats for p in pulses.values())
        self._since_beat = self._since_beat + elapsed if beats == self._beats else 0.0
        self._since_effort = self._since_effort + elapsed if effort == self._effort else 0.0
        self._beats, self._effort = beats, effort
        if self._since_beat < self._patience:
            return None
        suspects = busiest(pulses)
        phase = min(pulses[name].phase for name in suspects)
        if any(pulse.phase == Phase.COMPILING for pulse in pulses.values()):
            phase = Phase.COMPILING
        long_phase = phase in (Phase.STARTING, Phase.COMPILING)
        if long_phase and self._since_effort < self._patience:
            if self._since_beat < LONG_PHASE_DEADLINE:
                return None
            return Hang(suspects, f"still {phase.name.lower()} after {LONG_PHASE_DEADLINE:.0f} s")
        return Hang(suspects, f"silent for {self._since_beat:.0f} s while {phase.name.lower()}")


class StallWatch:
    """A stall watch notices live components that wait for each other, as after a lost signal."""

    def __init__(self, patience: float) -> None:
        self._patience, self._jobs, self._idle = patience, -1, 0.0

    def check(self, elapsed: float, pulses: dict[str, Pulse]) -> Hang | None:
        jobs = sum(pulse.jobs for pulse in pulses.values())
        idle = jobs == self._jobs and all(p.phase == Phase.WAITING for p in pulses.values())
        self._jobs, self._idle = jobs, self._idle + min(elapsed, _LONGEST_TICK) if idle else 0.0
        if self._idle < self._patience:
            return None
        return Hang(list(pulses), f"all waiting for each other for {self._idle:.0f} s")
