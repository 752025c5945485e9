"""Robots load from a local folder, or without their meshes, and nothing is ever cloned."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from mujoco_playground._src import mjx_env

from sf_brax.envs.sources.playground import assets, loading
from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

G1 = "G1JoystickRoughTerrain"
SELF_CONTAINED = [k for k, env in PUBLISHED.items() if set(env.assets) <= assets.VISUAL_ONLY.keys()]


def menagerie(folder, robot, mesh_size):
    models = Path(mjx_env.ROOT_PATH, assets.VISUAL_ONLY[robot])
    assets.write_stand_ins(models, folder / robot, mesh_size)
    (folder / robot / "unused.xml").write_text("<mujoco/>")
    return str(folder)


def check_meshes_do_not_matter(name, tmp_path, monkeypatch):
    specks = loading.stock_env(EnvSpec(name, "mjx"), "jax").mj_model
    monkeypatch.setenv(assets.VARIABLE, menagerie(tmp_path, *PUBLISHED[name].assets, 0.5))
    large = loading.stock_env(EnvSpec(name, "mjx"), "jax").mj_model
    assert large.mesh_vert.max() > 0.2 > specks.mesh_vert.max()  # so the folder was read
    colliding = (large.geom_contype | large.geom_conaffinity) != 0
    colliding[large.pair_geom1] = colliding[large.pair_geom2] = True
    assert mujoco.mjtGeom.mjGEOM_MESH.value not in large.geom_type[colliding]
    for field in ("geom_size", "geom_pos", "geom_quat"):
        np.testing.assert_array_equal(*(getattr(m, field)[colliding] for m in (specks, large)))
    for field in ("body_mass", "body_inertia", "body_ipos", "body_iquat", "dof_invweight0"):
        np.testing.assert_array_equal(getattr(specks, field), getattr(large, field))


def test_the_physics_does_not_depend_on_the_meshes(tmp_path, monkeypatch):
    check_meshes_do_not_matter(G1, tmp_path, monkeypatch)


def test_reacher_loads_whatever_the_version_of_mujoco():
    easy, hard = (loading.stock_env(EnvSpec(f"Reacher{x}", "mjx"), "jax") for x in ("Easy", "Hard"))
    assert easy.mj_model.geom("target").size[0] > hard.mj_model.geom("target").size[0]


def test_an_env_that_spells_clip_the_old_way_runs_on_todays_jax():
    from mujoco_playground._src.manipulation.leap_hand import reorient

    loading.stock_env(EnvSpec("PointMass", "mjx"), "jax")
    assert reorient.jp.clip(np.array([0.5, 3.0]), a_max=1.0).tolist() == [0.5, 1.0]


def test_missing_assets_come_with_the_commands_to_fetch_them(monkeypatch, tmp_path):
    monkeypatch.setattr(assets, "package_folder", lambda: tmp_path)  # hides Playground's own clone
    with pytest.raises(UsageError, match="PandaPickCube needs franka_emika_panda") as caught:
        loading.load(EnvSpec("PandaPickCube", "mjx"))
    for part in ("git clone", f"checkout {mjx_env.MENAGERIE_COMMIT_SHA}", assets.VARIABLE):
        assert part in str(caught.value)


def test_a_wrong_folder_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv(assets.VARIABLE, str(tmp_path))
    with pytest.raises(UsageError, match="has no folder unitree_g1"):
        loading.load(EnvSpec(G1, "mjx"))


def test_an_incomplete_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(assets.VARIABLE, menagerie(tmp_path, "unitree_g1", 0.1))
    (tmp_path / "unitree_g1" / "assets" / "pelvis.STL").unlink()
    with pytest.raises(UsageError, match=f"the assets in {tmp_path}.*pelvis"):
        loading.load(EnvSpec(G1, "mjx"))
