import mujoco
import numpy as np
import pytest
import torch
from PIL import Image

from sf_brax.errors import UsageError
from sf_brax.tasks.sensing import scan_points
from sf_brax.tasks.terrain import course_of, read_map
from tests.robots.models import PUP, loaded
from tests.tasks.test_velocity import QUIET, Agents, misses_of_steps

USUAL = {"terrain.levels": 2, "terrain.height": 0.1, "terrain.cell": 0.05}


def ground_of(course):
    """The robot's model on it, and its height at any x and y by MuJoCo's rays."""
    model = loaded(PUP).simple_spec(course.heights, 0.005).compile()
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    down = np.array([0, 0, -1.0])
    return model, lambda x, y: 9 - mujoco.mj_rayHfield(model, data, 0, np.array([x, y, 9.0]), down)


def test_stairs_have_the_height_of_their_level_and_a_level_start():
    course = course_of(USUAL | {"terrain.kind": "stairs"}, None)
    _, height = ground_of(course)
    for (x, y), step in zip(course.starts[:, 0], (0.05, 0.1), strict=True):
        treads = [height(x + 0.575 + 0.3 * k, y + 0.01) for k in range(5)]
        np.testing.assert_allclose(treads, step * np.arange(5), atol=1e-5)


@pytest.mark.parametrize("name", ["map.png", "map.npy"])
def test_a_height_map_has_north_at_its_top(name, tmp_path):
    values = np.zeros((20, 40), np.uint8)
    values[10:, 20:] = 200  # a .npy file's rows go up with y
    np.save(tmp_path / "map.npy", values)
    Image.fromarray(values[::-1]).convert("RGB").save(tmp_path / "map.png")
    course = course_of(USUAL, read_map(tmp_path / name))
    (x, y), (_, height) = course.starts[-1, 0], ground_of(course)
    corners = [height(x + a, y + b) for a in (-0.51, 0.51) for b in (-0.22, 0.22)]
    np.testing.assert_allclose(corners, [0, 0, 0, 0.1], atol=1e-5)


def test_a_bad_height_map_is_named(tmp_path):
    Image.new("L", (600, 4)).save(tmp_path / "wide.png")
    np.save(tmp_path / "nan.npy", np.full((4, 4), np.nan))
    (tmp_path / "text.png").write_text("no")
    for name, message in [
        ("wide.png", "2 to 512"),
        ("nan.npy", "finite"),
        ("text.png", "Cannot read"),
    ]:
        with pytest.raises(UsageError, match=message):
            read_map(tmp_path / name)


def test_on_rough_ground_the_scan_and_the_step_are_mujocos_and_levels_move():
    terrain = {"terrain.kind": "rough", **USUAL}
    agents = Agents(**QUIET, **terrain)
    course, robot = course_of(terrain, None), loaded(PUP)
    model, height = ground_of(course)
    places = np.random.default_rng(0).uniform(-0.9, 0.9, (16, 2)) * course.extent
    lifts = [max(height(x + a, y + b) for a in (-0.2, 0.2) for b in (-0.2, 0.2)) for x, y in places]
    moved = np.column_stack([places, np.add(lifts, robot.height)])
    agents.state[agents.qpos[:3]] = torch.tensor(moved.T, dtype=torch.float32)
    assert np.median(misses_of_steps(agents, model, robot, 0, steps=20)[:, 0]) < 5e-3
    scans = agents.entry("scan/height_scan")
    for qpos, scan in zip(agents.joints()[0], scans, strict=True):
        mujoco.mju_quat2Mat(turn := np.zeros(9), qpos[3:7].astype(float))
        ahead = (turn[0] + 1j * turn[3]) / np.hypot(turn[0], turn[3])
        points = scan_points(robot) @ [1, 1j] * ahead + qpos[0] + 1j * qpos[1]
        wanted = [height(x.real, x.imag) - qpos[2] + robot.height for x in points]
        np.testing.assert_allclose(scan, wanted, atol=1e-3)
    assert np.ptp(scans, axis=1).max() > 0.05

    agents = Agents(**QUIET, **terrain, episode_length=40, commands={"still": 1.0})
    (level,) = agents.shape.rows_of_lasting()
    for _ in range(40):
        agents.step(np.zeros((16, 12)))
    assert (agents.state.view(torch.int32)[level] == 1).all() and (
        agents.joints()[0][:, 1] > 0
    ).all()
    agents.state[agents.qpos[3:7]] = torch.tensor([[0.0], [1], [0], [0]])
    agents.step(np.zeros((16, 12)))
    assert (agents.state.view(torch.int32)[level] == 0).all()
