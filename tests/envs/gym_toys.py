"""Small Gymnasium envs of a user's, sound and broken."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

ACTIONS = {
    "box": spaces.Box(np.float32([[2, -np.inf, 0]]), np.float32([[6, np.inf, np.inf]])),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[5, 0]),
    "binary": spaces.MultiBinary(2),
    "dict": spaces.Dict(arm=spaces.Discrete(2)),
}


class Echo(gymnasium.Env):
    """Observes its last action and its clock, and draws the clock as a shade of grey."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, actions="box", ends_at=0, fault="", render_mode=None):
        self.action_space, self.render_mode = ACTIONS[actions], render_mode
        self._ends_at, self._fault = ends_at, fault
        self._rows = int(np.prod(self.action_space.shape or 1))
        last = spaces.Box(-np.inf, np.inf, (self._rows,))
        self.observation_space = spaces.Tuple([last, spaces.Box(0, np.inf, (1,))])
        if fault == "image":
            self.observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        if fault == "blind":
            self.metadata = {"render_modes": []}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._clock = 0
        return (np.zeros(self._rows + (self._fault == "shape")), [0]), {}

    def step(self, action):
        assert self.action_space.contains(action) and self._fault != "raises", "no such joint"
        self._clock += 1
        reward = {"nan": np.nan, "rewards": [1, 2]}.get(self._fault, 1.0)
        result = (np.ravel(action), [self._clock]), reward, self._clock == self._ends_at, False, {}
        return result[:4] if self._fault == "old" else result

    def render(self):
        return np.full((31, 40, 3), 40 * self._clock, np.uint8)


gymnasium.register("Echo-v0", Echo, max_episode_steps=5)
