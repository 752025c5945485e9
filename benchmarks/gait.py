"""Measures a walker2d's gait in stock Brax, to tell running from a flaw of the physics.

Nothing pushes a body that touches nothing, so in flight its centre of mass must keep its speed
and fall at 9.81 m/s². The feet are located by MuJoCo, from the joint positions that Brax gives.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from benchmarks.harness import table
from benchmarks.mujoco_play import mujoco_return
from benchmarks.stock_play import NumpyPolicy, StockPlayer

GAIT_HEADER = [
    "Speed, m/s",
    "Steps per second, each foot",
    "Time in flight",
    "Acceleration in flight, m/s²: forwards, up",
    "Deepest foot, cm",
]
HEADER = ["Run", *GAIT_HEADER, "Return in MuJoCo"]
_CLEAR = 0.02  # metres above the floor at which a foot has been lifted


@dataclass(frozen=True)
class Gait:
    speed: float
    steps_per_second: np.ndarray  # of each foot
    flight_share: float
    flight_acceleration: np.ndarray  # forwards, and up
    deepest: float

    def cells(self) -> list[str]:
        return [
            f"{self.speed:.1f}",
            ", ".join(f"{x:.1f}" for x in self.steps_per_second),
            f"{self.flight_share:.0%}",
            ", ".join(f"{x:+.1f}" for x in self.flight_acceleration),
            f"{100 * self.deepest:.1f}",
        ]


def _landings(heights: np.ndarray) -> int:
    is_down = heights[(heights < 0) | (heights > _CLEAR)] < 0
    return int((is_down[1:] & ~is_down[:-1]).sum())


def gait(model: Any, poses: np.ndarray, dt: float) -> Gait:
    """`poses` are the joint positions at each step of one episode."""
    data, feet = (
        mujoco.MjData(model),
        [k for k in range(model.ngeom) if "foot" in model.geom(k).name],
    )
    radius, half_length = model.geom_size[feet, :2].T
    centres, heights = np.zeros((len(poses), 2)), np.zeros((len(poses), len(feet)))
    for step, pose in enumerate(poses):
        data.qpos = pose
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        centres[step] = data.subtree_com[0, ::2]
        tilt = np.abs(data.geom_xmat[feet, 8])
        heights[step] = data.geom_xpos[feet, 2] - tilt * half_length - radius
    clear = (heights > _CLEAR).all(1)
    flying = clear[:-2] & clear[1:-1] & clear[2:]
    seconds = (len(poses) - 1) * dt
    return Gait(
        speed=(centres[-1, 0] - centres[0, 0]) / seconds,
        steps_per_second=np.array([_landings(foot) for foot in heights.T]) / seconds,
        flight_share=(heights > 0).all(1).mean(),
        flight_acceleration=np.diff(centres, 2, axis=0)[flying].mean(0) / dt**2,
        deepest=-heights.min(),
    )


def played_gait(player: StockPlayer, run: Path) -> Gait:
    """That of the episode with the median return: a single one may end in an early fall."""
    play = player.play(run)
    agent = play.returns.argsort()[len(play.returns) // 2]
    poses = play.poses[: int(play.lengths[agent]), agent]
    return gait(player.env.sys.mj_model, poses, float(player.env.dt))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="folders of walker2d runs")
    players, rows = {}, []
    for run in parser.parse_args().runs:
        config = json.loads((run / "config.json").read_text())
        physics = config["pipeline"], config["env_kwargs"].get("vel_damping")
        if physics not in players:
            players[physics] = StockPlayer("walker2d", *physics)
        player = players[physics]
        kept = mujoco_return(player.env.sys.mj_model, NumpyPolicy(run))
        rows.append([run.name, *played_gait(player, run).cells(), f"{kept:,.0f}"])
    print(table(HEADER, rows))


if __name__ == "__main__":
    main()
