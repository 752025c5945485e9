"""One env's physics. Tasks call it, and for other envs it stands in for MJX's functions."""

import contextlib
import contextvars
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import mujoco
from mujoco import mjx

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.errors import UsageError
from sf_brax.physics import rays, refusals
from sf_brax.physics.mjx_layout import with_room_for_ours
from sf_brax.physics.native import in_mujoco
from sf_brax.physics.pairs import has_budget, pairs_of
from sf_brax.physics.step import COUNTER, Stepper, takes

_current: contextvars.ContextVar["Physics | None"] = contextvars.ContextVar("seam", default=None)
_STOCK = {name: getattr(mjx, name) for name in ("put_model", "make_data", "forward", "step", "ray")}


def _stand_in(name: str) -> Callable[..., Any]:
    """Wrap a function of MJX's. A user's module may keep it, so outside any env it is MJX's own."""

    @functools.wraps(_STOCK[name])
    def call(*args: Any, **named: Any) -> Any:
        physics = _current.get()
        return (getattr(physics, name) if physics else _STOCK[name])(*args, **named)

    return call


def _signature(model: Any) -> tuple[Any, ...]:
    return bytes(model.names), model.nq, model.nv, model.nbody, model.ngeom, model.nsensor


def dropped_contacts(state: Any) -> Any:
    """Count the contacts dropped so far by each `mjx.Data` in a tree."""
    leaves = jax.tree.leaves_with_path(state)
    return sum(x.sum() for path, x in leaves if jax.tree_util.keystr(path).endswith(COUNTER))


class Physics:
    """`Physics` has MJX's methods. With `stock` it only takes note, and explains refusals."""

    def __init__(self, stock: bool = False, budget: int = 0) -> None:
        self.stock, self.budget = stock, budget
        self._steppers: dict[tuple[Any, ...], Stepper] = {}
        self.stepped: list[Stepper] = []

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        before = {name: getattr(mjx, name) for name in _STOCK}
        token = _current.set(self)
        vars(mjx).update({name: _stand_in(name) for name in _STOCK})
        try:
            yield
        finally:
            vars(mjx).update(before)
            _current.reset(token)

    def may_drop_contacts(self, trace_step: Callable[[], object]) -> bool:
        """Only a trace shows which of its models an env steps."""
        crowded = [x for x in self._steppers.values() if has_budget(x.source, self.budget)]
        if self.stock or not crowded:
            return False
        trace_step()
        return any(x in self.stepped and takes(x.model) for x in crowded)

    def notes(self) -> list[str]:
        """Say what became of the meshes of the models that have been stepped."""
        models = [x.source for x in self.stepped if not self.stock and takes(x.model)]
        return list(dict.fromkeys(note for x in models for note in refusals.mesh_notes(x)))

    def _room(self, m: Any) -> contextlib.AbstractContextManager[None]:
        is_jax = isinstance(m, mujoco.MjModel) or m.impl == mjx.Impl.JAX
        return with_room_for_ours(m) if is_jax and not self.stock else contextlib.nullcontext()

    def put_model(self, m: mujoco.MjModel, *args: Any, **named: Any) -> Any:
        with self._room(m):
            try:
                model = _STOCK["put_model"](m, *args, **named)
            except NotImplementedError as error:
                raise refusals.explained(m, error) from None
        # A randomiser may load its env once more, while that is traced, and on another backend.
        if model.impl == mjx.Impl.JAX and not isinstance(model.qpos0, jax.core.Tracer):
            self._steppers[_signature(m)] = Stepper(copy.copy(m), model, self.budget)
        return model

    def make_data(self, m: Any, *args: Any, **named: Any) -> Any:
        """MJX refuses frictionless contacts beside elliptic cones. A pyramid's rows hold them."""
        is_elliptic = int(m.opt.cone) == mujoco.mjtCone.mjCONE_ELLIPTIC.value
        if is_elliptic and not self.stock and any(pairs.dim == 1 for pairs in pairs_of(m)):
            if isinstance(m, mujoco.MjModel):
                m = copy.copy(m)
                m.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
            else:
                m = m.tree_replace({"opt.cone": mjx.ConeType.PYRAMIDAL})
        with self._room(m):
            return _STOCK["make_data"](m, *args, **named)

    def _stepper(self, m: Any) -> Stepper | None:
        """Return `None` for a model that is MJX's to step, or that was made out of our sight."""
        stepper = self._steppers.get(_signature(m))
        if stepper and stepper not in self.stepped:
            self.stepped.append(stepper)
        return stepper if not self.stock and takes(m) else None

    def forward(self, m: Any, d: Any) -> Any:
        stepper = self._stepper(m)
        return (stepper.forward if stepper else _STOCK["forward"])(m, d)

    def step(self, m: Any, d: Any) -> Any:
        stepper = self._stepper(m)
        return (stepper.step if stepper else _STOCK["step"])(m, d)

    def ray(self, m: Any, *args: Any, **named: Any) -> Any:
        is_ours = not self.stock and m.impl == mjx.Impl.JAX
        return (rays.ray if is_ours else _STOCK["ray"])(m, *args, **named)


class NativePhysics(Physics):
    """C MuJoCo steps. What it lays out differently, such as the list of contacts, stays ours."""

    def may_drop_contacts(self, trace_step: Callable[[], object]) -> bool:
        return False

    def notes(self) -> list[str]:
        return []

    def put_model_without_contacts(self, model: mujoco.MjModel) -> Any:
        """An env that reads no contacts may have any shapes, also those that MJX refuses."""
        bare = copy.copy(model)
        bare.geom_contype[:] = bare.geom_conaffinity[:] = 0
        put = self.put_model(bare)
        self._steppers[_signature(bare)].source = model
        return put

    def _source(self, m: Any) -> mujoco.MjModel:
        if not (stepper := self._steppers.get(_signature(m))):
            raise UsageError(
                "C MuJoCo can step only a model that the env makes with mjx.put_model while it "
                "is built."
            )
        return stepper.source

    def _in_c(self, function: str, m: Any, d: Any) -> Any:
        return in_mujoco(function, self._source(m), m, d, super().forward(m, d))

    def forward(self, m: Any, d: Any) -> Any:
        return self._in_c("mj_forward", m, d)

    def step(self, m: Any, d: Any) -> Any:
        return self._in_c("mj_step", m, d)


def physics_for(name: str, budget: int) -> Physics:
    """`name` is as `--physics`."""
    return (NativePhysics if name == IN_MUJOCO else Physics)(name == "mjx", budget)
