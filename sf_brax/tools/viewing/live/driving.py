"""The live view plays one agent in real time, as the panel says."""

import itertools
import logging
import sys
import time

import numpy as np
import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.velocity import joint_rows
from sf_brax.hardware.threads import Threads
from sf_brax.policy.commands import base_velocity, velocity_rows
from sf_brax.policy.player import Player, Watcher
from sf_brax.policy.trained import Trained
from sf_brax.tools.viewing.env_scene import EnvScene
from sf_brax.tools.viewing.live.display import Display
from sf_brax.tools.viewing.live.following import Follower
from sf_brax.tools.viewing.live.panel import PUSH, RESET, Panel
from sf_brax.tools.viewing.live.readings import Readings

log = logging.getLogger(__name__)
_PICTURE_SECONDS, _FIGURE_SECONDS, _IDLE_SECONDS = 1 / 30, 0.4, 0.05
_PUSH = 1.0  # m/s, for a robot that is a metre in size
_NO_PUSHES = {"random.push": (0.0,)}  # a task's own would look like faults


class LivePlayer(Watcher):
    """The player of the live view. It rests while it is paused, and while nobody watches."""

    def __init__(
        self,
        trained: Trained,
        envs: EnvBatch,
        scene: EnvScene,
        display: Display,
        panel: Panel,
        kind: str,
    ) -> None:
        self._envs, self._scene, self._display, self._panel = envs, scene, display, panel
        model, self._rows = trained.model(envs.device, envs.shape), velocity_rows(envs.shape)
        self._follower = Follower(trained, model, envs.shape, kind)
        self._player = Player(envs, model, Threads(), panel.command)
        self._floats, self._rng = envs.state.view(torch.float32), np.random.default_rng()
        terminations = list(scene.task.terminations) if scene.task else None
        self._readings = Readings(envs.shape, scene.step_seconds, terminations)
        self._due = self._pictured = self._told = 0.0
        self.is_watched = False

    def play(self, seed: int, deterministic: bool) -> None:
        """Play for ever."""
        for number in itertools.count(seed):
            self._set_parameters()
            self._readings.restart()
            self._pictured = self._told = 0.0
            self._player.play(sys.maxsize, number, deterministic, self._goes_on, self)

    def _set_parameters(self) -> None:
        self._envs.set_parameters(
            self._follower.trained.found.parameters(self._envs.shape) | _NO_PUSHES
        )

    def after(self, outcome: Tensor, ended: Tensor) -> None:
        velocity = base_velocity(self._floats, self._rows) if self._rows else outcome[:0]
        self._readings.add(outcome[:, 0].numpy().copy(), velocity[:, 0].numpy())

    def _push(self) -> None:
        base = joint_rows(self._envs.shape.state_fields)[1][:3]
        angle, speed = self._rng.uniform(0, 2 * np.pi), _PUSH * self._scene.size**0.5
        change = torch.tensor([np.cos(angle), np.sin(angle), 0], dtype=torch.float32) * speed
        self._floats[base, 0] += change.to(self._floats.device)
        log.info("Pushed by %.2f m/s", speed)

    def _show(self, now: float) -> None:
        if now - self._pictured >= _PICTURE_SECONDS:
            self._pictured, fields = now, self._envs.shape.state_fields
            frames = self._scene.frames(fields, self._envs.state.T.numpy())
            if command := self._panel.command:  # which reaches the state only with the next step
                frames = self._scene.with_arrow(frames, np.array([command]))
            self._display.show(frames)
        if now - self._told >= _FIGURE_SECONDS:
            trained, self._told = self._follower.trained, now
            steps = trained.found.contents.env_steps
            policy = f"{trained.config.run.experiment}, after {steps:,} frames"
            self._readings.take_means()
            self._panel.tell(policy, self._follower.described(), self._readings)

    def _goes_on(self, steps: int) -> bool:
        while True:
            if self._follower.has_moved_on():
                self._player.reload()
                self._set_parameters()
            while not self._panel.requests.empty():
                if (request := self._panel.requests.get()) == RESET:
                    return False
                if request == PUSH:
                    self._push()
            if self.is_watched:
                self._show(time.monotonic())
                if not self._panel.is_paused:
                    break
            time.sleep(_IDLE_SECONDS)
        self._player.steer(self._panel.command)
        self._due = max(self._due + self._scene.step_seconds, time.monotonic() - _IDLE_SECONDS)
        time.sleep(max(self._due - time.monotonic(), 0))
        return True
