"""Messages say which parts of a model stop it from running or make it slow, and what to change."""

import collections
from collections.abc import Iterator

import mujoco
from mujoco.mjx._src.collision_driver import geom_pairs, has_collision_fn

from sf_brax.errors import UsageError
from sf_brax.physics.colliders.table import ELLIPSOID, GROUNDS
from sf_brax.physics.hulls import MAX_VERTICES
from sf_brax.physics.pairs import Pairs, pairs_of

_NAMED = 4
_TOO_FINE = f"a mesh on a height field, or one that needs more than {MAX_VERTICES} vertices"
_LEAVE_OUT = "or keep the two apart with contype and conaffinity, or an <exclude>"


def kind_of(model: mujoco.MjModel, geom: int) -> str:
    name = str(mujoco.mjtGeom(model.geom_type[geom]).name).removeprefix("mjGEOM_").lower()
    return name.replace("hfield", "height field")


def geom_name(model: mujoco.MjModel, geom: int) -> str:
    name, body = model.geom(geom).name, model.body(model.geom_bodyid[geom]).name
    unnamed = f"geom {geom}" + (f" of the body {body!r}" if body else "")
    return f"the {kind_of(model, geom)} {repr(name) if name else f'({unnamed})'}"


def _remedy(model: mujoco.MjModel, geoms: tuple[int, int]) -> str:
    kinds = [kind_of(model, geom) for geom in geoms]
    if "mesh" in kinds and "sdf" not in kinds:
        return (
            f'Give the mesh maxhullvert="{MAX_VERTICES}" and use the Newton solver, {_LEAVE_OUT}.'
        )
    odd = next((x for x in ("sdf", "ellipsoid", "cylinder") if x in kinds), kinds[1])
    return f"Make the {odd} a capsule, a sphere or a box, {_LEAVE_OUT}."


def explained(model: mujoco.MjModel, error: NotImplementedError) -> UsageError:
    """Return the error for what `mjx.put_model` has refused."""
    pairs = [(int(a), int(b)) for a, b, _ in geom_pairs(model)]
    lacking = [x for x in pairs if not has_collision_fn(*model.geom_type[list(x)])]
    if lacking and "collisions" in str(error):
        a, b = (geom_name(model, geom) for geom in lacking[0])
        more = f", nor {len(lacking) - 1} more pairs" if lacking[1:] else ""
        return UsageError(f"MJX cannot collide {a} with {b}{more}. {_remedy(model, lacking[0])}")
    with_margins = [
        pair
        for pair in pairs
        if {kind_of(model, geom) for geom in pair} & {"mesh", "height field"}
        and model.geom_margin[list(pair)].any()
    ]
    if with_margins and "margin" in str(error):
        a, b = (geom_name(model, geom) for geom in with_margins[0])
        return UsageError(f"MJX has no margin between {a} and {b}. Set the margins of both to 0.")
    return UsageError(f"MJX lacks a feature of this model: {str(error).rstrip('.')}.")


def _costly_geoms(model: mujoco.MjModel, pairs: list[Pairs]) -> str:
    """A pair costs about as its points of contact, and a mesh as its vertices."""
    costs: collections.Counter[int] = collections.Counter()
    counts: collections.Counter[int] = collections.Counter()
    for each in pairs:
        for geom in (int(x) for x in each.geoms.flat if model.geom_type[x] not in GROUNDS):
            is_mesh = kind_of(model, geom) == "mesh"
            costs[geom] += (
                model.mesh_vertnum[model.geom_dataid[geom]] * 20 if is_mesh else each.points
            )
            counts[geom] += 1
    return ", ".join(f"{geom_name(model, k)} in {counts[k]}" for k, _ in costs.most_common(_NAMED))


def _savings(model: mujoco.MjModel, pairs: list[Pairs]) -> Iterator[str]:
    if slow := [each for each in pairs if not each.collider]:
        a, b = (geom_name(model, geom) for geom in slow[0].geoms[0])
        yield f"replace {a} or {b}, which need MJX's slower collider, as {_TOO_FINE} does"
    if any(each.has_mesh or ELLIPSOID in each.kinds for each in pairs):
        yield "replace meshes and ellipsoids by capsules, spheres or boxes"
    if any(not each.is_ground for each in pairs):
        yield "let fewer geoms collide, with contype and conaffinity, or lower --contact_budget"
    if any(each.dim > 3 for each in pairs):
        yield "set condim to 3"
    if model.opt.solver != mujoco.mjtSolver.mjSOL_NEWTON:
        yield 'set solver="Newton"'
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        yield 'set integrator="implicitfast" in place of RK4, which takes four times the work'
    yield f"use fewer than its {model.nv} degrees of freedom"


def what_costs_most(model: mujoco.MjModel) -> str:
    """Return advice for a model that is too large to compile, without the last full stop."""
    pairs = pairs_of(model)
    count, advice = sum(len(each.geoms) for each in pairs), "; ".join(_savings(model, pairs))
    geoms = (
        f"It has {count:,} pairs of geoms, and the costliest are {_costly_geoms(model, pairs)}. "
    )
    return f"{geoms if pairs else ''}To make it smaller: {advice}"
