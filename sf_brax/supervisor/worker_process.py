"""The supervisor sees each child that hosts components as a `WorkerProcess`."""

import signal
from collections.abc import Callable
from typing import Any

from sf_brax.hardware.system import out_of_memory_kills
from sf_brax.processes.child import Child
from sf_brax.workers import entry
from sf_brax.workers.heartbeat import Board, Pulse, busiest
from sf_brax.workers.messages import Message
from sf_brax.workers.topology import ProcessSpec


class WorkerProcess(Child):
    def __init__(
        self,
        spec: ProcessSpec,
        board: Board,
        receive: Callable[[Message], None],
        work: Callable[..., None],
        args: tuple[Any, ...],
    ) -> None:
        self.spec, self._board, self._memory_kills = spec, board, out_of_memory_kills()
        self._arguments = entry.Arguments(args)  # they are megabytes
        # The user's script may register a Gymnasium env as it is imported.
        super().__init__(
            entry.main, (board, spec, work, self._arguments), receive, reruns_main=True
        )

    def pulses(self) -> dict[str, Pulse]:
        return {name: self._board.pulse(name) for name in self.spec.components}

    def exit_report(self) -> str:
        """Say why a process ended that did not say so itself."""
        code, who = self.exit_code or 0, ", ".join(busiest(self.pulses()))
        if code >= 0:
            return f"{who} (process {self.pid}) exited unexpectedly, with status {code}."
        names = {number.value: number.name for number in signal.Signals}
        text = f"{who} (process {self.pid}) was killed by {names.get(-code, f'signal {-code}')}."
        if -code == signal.SIGKILL and out_of_memory_kills() > self._memory_kills:
            text += " Memory ran out: lower --env_agents, or give the job more."
        return f"{text}\n{self.dumped()}".rstrip()

    def kill(self, seconds: float = 2.0) -> None:
        super().kill(seconds)
        self._arguments.close()
