"""These run the stored bundles of version 4 in their simulation, with a script for an operator."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np

from sf_brax.tools.bundle.runtime.inputs import Keys, Operator
from tests.tasks.test_bundle import STORED, run

SAMPLES = STORED.with_name("bundle_4")
ENTER, BACKSPACE = b"\n", b"\x7f"


def with_todays_code(name, folder):
    """Copy a sample, and give it the run.py of today."""
    from sf_brax.tools.bundle.writing import _python_files, _write_files

    _write_files(Path(shutil.copytree(SAMPLES / name, folder)), _python_files())
    return folder


class Scripted(run.Simulation):
    """It notes each step. `script` has keys to type, or events, by a state and its step in all."""

    def __init__(self, folder, script=None):
        self.folder, self.script = folder, dict(script or {})
        about, self.of_recovery = run.described(folder)
        super().__init__(about, folder)
        self.states, self.sent, self.commands, self.poses = [], [], [], []

    def add(self, now, state, command, sensors, motors):
        """The robot is its own log."""
        self.states.append(state)
        self.sent.append(motors)
        self.commands.append(np.array(command))
        self.poses.append(self.data.qpos.copy())
        assert len(self.states) < 3000, f"it hangs in {state}"
        if isinstance(event := self.script.pop((state, self.states.count(state)), None), bytes):
            os.write(self.keyboard, event)
        elif event:
            event(self)

    def play(self, command=(), seconds=np.inf, attended=False, **plan):
        self.controller = run.Controller(self.about, self.folder)
        if self.of_recovery:
            plan["recovery"] = run.Controller(self.of_recovery, self.folder)
        with contextlib.ExitStack() as stack:
            reading, self.keyboard = os.pipe()
            for end in (reading, self.keyboard):
                stack.callback(os.close, end)
            command = command or [0] * len(self.about["commands"])
            operator = Operator(self.about, command, Keys(reading) if attended else None)
            run.drive(self, self.controller, operator, seconds, log=self, **plan)
        assert not self.script, f"these were never reached: {self.script}"
        return self

    def visited(self):
        return [x for k, x in enumerate(self.states) if not k or x != self.states[k - 1]]

    def during(self, state, values):
        """Return those of a list's entries that are of this state."""
        return np.array([x for x, own in zip(values, self.states, strict=True) if own == state])

    def gains(self, state):
        return self.during(state, [x.kp for x in self.sent])

    def targets(self, state):
        return self.during(state, [x.targets for x in self.sent])
