"""How far our physics and stock MJX's are from C MuJoCo, where their contacts differ in method.

`robots` is the error of one step in the joints' velocities, from states that C MuJoCo reaches
under random joint targets. `feet` drops and slides single geoms on height fields. `convex` is the
error of the convex collider's depth and normal, in random poses that overlap by up to 4 mm.
"""

import argparse
import copy
import functools
from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np
from mujoco import mjx

from benchmarks.harness import print_row, table
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.sources.playground.loading import stock_env
from sf_brax.envs.spec import EnvSpec
from sf_brax.physics import audit
from sf_brax.physics.geometry import Geom
from sf_brax.physics.pairs import pairs_of
from sf_brax.physics.seam import Physics

ROBOTS = ["Go1JoystickFlatTerrain", "Go1Getup", "Go1JoystickRoughTerrain", "G1JoystickFlatTerrain"]
ROBOTS += ["G1JoystickRoughTerrain", "BerkeleyHumanoidJoystickRoughTerrain", "LeapCubeReorient"]
FEET = {
    "sphere": 'size="0.023"',
    "capsule": 'size="0.02 0.06" zaxis="1 0 0"',
    "box": 'size="0.09 0.03 0.008"',
}
_ACROSS = np.linspace(-1, 1, 21)[None].repeat(21, 0)
# Heights in metres, the speed along x and the friction.
GROUNDS = {
    "rests": (0 * _ACROSS, 0.0, 1.0),
    "slides on the level": (0 * _ACROSS, 1.0, 0.2),
    "holds on a slope": (0.2 * _ACROSS, 0.0, 1.0),
    "slides down a slope": (0.3 * _ACROSS, 0.0, 0.1),
    "rests on a ridge": (-0.2 * abs(_ACROSS), 0.0, 1.0),
    "rests in a trough": (0.2 * abs(_ACROSS), 0.0, 1.0),
}
FOOT_STEPS = 200
CONVEX = [(kind, "mesh") for kind in ("plane", "sphere", "capsule", "box", "mesh")]  # as MJX has
CONVEX += [(kind, "ellipsoid") for kind in ("sphere", "capsule", "ellipsoid")]
CONVEX += [("ellipsoid", "cylinder")]
ONLY_OURS = [("ellipsoid", "mesh"), ("cylinder", "mesh"), ("cylinder", "box"), ("ellipsoid", "box")]


def visited(model: mujoco.MjModel, episodes: int) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """States with a contact, and the velocities after them."""
    random, data = np.random.default_rng(1), mujoco.MjData(model)
    for episode in range(episodes):
        mujoco.mj_resetDataKeyframe(model, data, 0)
        if model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE.value:
            data.qpos[:3] += [*random.uniform(-3, 3, 2), 0.05]
        usual = data.ctrl.copy()
        for t in range(round(0.7 / model.opt.timestep)):
            if t % 20 == 0:
                data.ctrl = usual + random.normal(0, 0.1 + 0.4 * (episode % 2), model.nu)
            before = {name: np.float32(getattr(data, name)) for name in audit.BEFORE}
            mujoco.mj_step(model, data)
            if data.ncon and t % 9 == 0:
                yield before, data.qvel.copy()


def robot_errors(model: mujoco.MjModel, stock: bool, episodes: int = 24) -> np.ndarray:
    states, after = zip(*visited(model, episodes), strict=True)
    physics = Physics(stock)
    step = functools.partial(physics.step, physics.put_model(model, impl="jax"))
    probe = jax.jit(lambda x: audit.probe(step, physics.make_data(model), x)["qvel"])
    return np.array([abs(probe(x) - qvel).max() for x, qvel in zip(states, after, strict=True)])


def foot_scene(kind: str, ground: str) -> tuple[mujoco.MjModel, np.ndarray]:
    """A foot of 2 kg that cannot turn, as if it were on a leg, and its first velocity."""
    heights, speed, friction = GROUNDS[ground]
    slides = "".join(f'<joint type="slide" axis="{x}"/>' for x in ("1 0 0", "0 1 0", "0 0 1"))
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><option timestep="0.004"/><default><geom friction="{friction}"/></default>
      <asset><hfield name="land" nrow="21" ncol="21" size="1 1 1 0.1"/></asset>
      <worldbody><geom type="hfield" hfield="land" pos="0 0 -0.5"/>
        <body pos="0.003 0.02 0.045">{slides}<geom type="{kind}" {FEET[kind]} mass="2"/></body>
      </worldbody></mujoco>""")
    model.hfield_data[:] = heights.ravel() + 0.5
    return model, np.array([speed, 0, 0], np.float32)


def foot_ends(kind: str, stock: bool | None) -> np.ndarray:
    """`[ground, xyz]`, in millimetres. `None` stands for C MuJoCo."""
    scenes, ends = [foot_scene(kind, ground) for ground in GROUNDS], []
    if stock is None:
        for model, qvel in scenes:
            data = mujoco.MjData(model)
            data.qvel = qvel
            mujoco.mj_step(model, data, FOOT_STEPS)
            ends.append(data.qpos.copy())
        return 1000 * np.array(ends)
    physics, first = Physics(stock), copy.copy(scenes[0][0])
    m, blank = physics.put_model(first), physics.make_data(first)

    def end(heights: Any, friction: Any, qvel: Any) -> Any:
        own = m.replace(hfield_data=heights, geom_friction=friction)
        start = blank.replace(qvel=qvel)
        return jax.lax.fori_loop(0, FOOT_STEPS, lambda _, d: physics.step(own, d), start).qpos

    inputs = [(x.hfield_data, np.float32(x.geom_friction), qvel) for x, qvel in scenes]
    run = jax.jit(end)
    return 1000 * np.array([run(*x) for x in inputs])


def two_geoms(kinds: tuple[str, str], vertices: int = 12) -> mujoco.MjModel:
    """Each geom is on a body of its own. A mesh is a rock with random corners."""
    random, meshes, bodies = np.random.default_rng(0), "", ""
    for k, size in enumerate([(0.05, 0.08, 0.06), (0.04, 0.07, 0.09)]):
        corners = random.normal(size=(vertices, 3))
        corners *= size / np.linalg.norm(corners, axis=1, keepdims=True)
        meshes += f'<mesh name="rock{k}" vertex="{" ".join(map(str, corners.flat))}"/>'
        shape = f'mesh="rock{k}"' if kinds[k] == "mesh" else 'size="{} {} {}"'.format(*size)
        geom = f'<geom type="{kinds[k]}" {shape}/>'
        bodies += geom if kinds[k] == "plane" else f"<body><freejoint/>{geom}</body>"
    text = f"<mujoco><asset>{meshes}</asset><worldbody>{bodies}</worldbody></mujoco>"
    return mujoco.MjModel.from_xml_string(text)


def grazing(model: mujoco.MjModel, count: int) -> tuple[Geom, Geom, np.ndarray, np.ndarray]:
    """Two geoms that overlap by up to 4 mm, and C MuJoCo's distance and normal."""
    random, data, poses = np.random.default_rng(1), mujoco.MjData(model), []
    while len(poses) < count:
        data.qpos = random.normal(0, 0.06, model.nq)
        mujoco.mj_kinematics(model, data)
        ends = np.zeros(6)
        if -0.004 < (dist := mujoco.mj_geomDistance(model, data, 0, 1, 0.01, ends)) < -1e-5:
            arrays = data.geom_xpos, data.geom_xmat.reshape(2, 3, 3), model.geom_size
            geoms = [Geom(*(np.float32(x[k]) for x in arrays)) for k in range(2)]
            poses.append([*geoms, dist, (ends[3:] - ends[:3]) / dist])
    return tuple(jax.tree.map(lambda *x: np.array(x), *poses))


def convex_errors(model: mujoco.MjModel, stock: bool, count: int = 400) -> np.ndarray:
    """`[pose, 2]`: of the deepest point's distance in millimetres, and of its normal in degrees."""
    *geoms, dist, normal = grazing(model, count)

    def by_mjx(a: Geom, b: Geom) -> Any:
        places = {"geom_xpos": a.pos, "geom_xmat": a.mat}, {"geom_xpos": b.pos, "geom_xmat": b.mat}
        d = mjx.make_data(model).replace(**jax.tree.map(lambda *x: jax.numpy.stack(x), *places))
        return mjx.collision(mjx.put_model(model), d)._impl.contact

    found = jax.jit(jax.vmap(by_mjx if stock else pairs_of(model)[0].collider.collide))(*geoms)
    deepest = np.arange(count), np.argmin(found.dist, 1)
    cosines = (np.array(found.frame)[deepest][:, 0] * normal).sum(1).clip(-1, 1)
    errors = 1000 * abs(np.array(found.dist)[deepest] - dist), np.degrees(np.arccos(cosines))
    return np.column_stack(errors)


def _convex() -> None:
    print(table(["Pair", "Ours, mm: mean, 99%", "Degrees", "MJX's, mm", "Degrees"], []))
    for kinds in CONVEX + ONLY_OURS:
        sides = [False, True] if kinds in CONVEX else [False]
        columns = [x for stock in sides for x in convex_errors(two_geoms(kinds), stock).T]
        texts = [f"{x.mean():.3f}, {np.quantile(x, 0.99):.2f}" for x in columns]
        print_row([", ".join(kinds), *[*texts, "refused", ""][:4]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["robots", "feet", "convex"])
    parser.add_argument("--envs", nargs="+", default=ROBOTS)
    args = parser.parse_args()
    if args.what == "convex":
        _convex()
        return
    import_brax_envs()
    if args.what == "feet":
        print(table(["Foot", "Ground", "C MuJoCo's x, z, mm", "Our error", "MJX's"], []))
        for kind in FEET:
            truth, *others = (foot_ends(kind, stock) for stock in (None, False, True))
            for k, ground in enumerate(GROUNDS):
                texts = ["{:.2f}, {:.2f}".format(*(x - truth)[k, ::2]) for x in others]
                print_row([kind, ground, "{:.2f}, {:.2f}".format(*truth[k, ::2]), *texts])
        return
    print(table(["Env", "States", "Ours: median, mean, 90%", "MJX's"], []))
    for name in args.envs:
        model = stock_env(EnvSpec(name, "mjx"), "jax").mj_model
        errors = [robot_errors(model, stock) for stock in (False, True)]
        texts = [f"{np.median(x):.1e}, {x.mean():.1e}, {np.quantile(x, 0.9):.1e}" for x in errors]
        print_row([name, len(errors[0]), *texts])
        jax.clear_caches()


if __name__ == "__main__":
    main()
