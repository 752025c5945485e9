"""The costs that the solver puts on constraints, as in MuJoCo's documentation ("Computation").

Each is convex in `x`, a constraint's acceleration less its reference. A force is minus the slope.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.geometry import TINY, dot, greater, within


class Penalty(Protocol):
    """A penalty is a cost of `x`, which is `[constraint, dim]`."""

    def cost(self, x: Array) -> Array: ...

    def force(self, x: Array) -> Array: ...

    def stiffness(self, x: Array) -> Array:
        """Return the second derivative, `[constraint, dim, dim]`."""

    def line(self, x: Array, step: Array) -> Any:
        """Return the arrays that `along` needs, which serve a whole line search."""

    def along(self, line: Any, alpha: Array) -> tuple[Array, Array]:
        """Return the first two derivatives in `alpha`, at `x + alpha * step`."""

    def rows(self, x: Array) -> Array:
        """Return the forces as MuJoCo lists them, `[constraint, row]`."""


class Rows(NamedTuple):
    """Single rows: equalities, then dry friction with its `bound`, then those that only push."""

    weight: Array  # MuJoCo's D
    equalities: int = 0
    bound: Any = np.zeros(0, np.float32)

    def _held(self, x: Array) -> tuple[Array, Array]:
        """Return `x` as far as the force follows it, and where it does."""
        exact, dry, pushing = jnp.split(x, np.cumsum([self.equalities, len(self.bound)]))
        reach = self.bound / greater(self.weight[self.equalities :][: len(dry)], TINY)
        held = [exact, within(dry, reach), jnp.where(pushing < 0, pushing, 0.0)]
        follows = [np.ones(len(exact), bool), abs(dry) < reach, pushing < 0]
        return jnp.concatenate(held), jnp.concatenate(follows)

    def cost(self, x: Array) -> Array:
        held, _ = self._held(x[:, 0])
        return dot(self.weight * held, x[:, 0] - held / 2)

    def force(self, x: Array) -> Array:
        return -(self.weight * self._held(x[:, 0])[0])[:, None]

    def stiffness(self, x: Array) -> Array:
        return jnp.where(self._held(x[:, 0])[1], self.weight, 0.0)[:, None, None]

    def line(self, x: Array, step: Array) -> Any:
        # Scaled, a row is two or three numbers, and all of a robot's stay in the CPU's first cache.
        root = jnp.sqrt(self.weight)
        bound = jnp.divide(self.bound, greater(root[self.equalities :][: len(self.bound)], TINY))
        return root * x[:, 0], root * step[:, 0], bound

    def along(self, line: Any, alpha: Array) -> tuple[Array, Array]:
        start, rate, bound = line
        scaled = Rows(jnp.ones_like(rate), self.equalities, bound)
        held, follows = scaled._held(start + alpha * rate)
        return dot(rate, held), dot(jnp.where(follows, rate, 0.0), rate)

    def rows(self, x: Array) -> Array:
        return self.force(x)


class Pyramids(NamedTuple):
    """Each edge of a pyramid is a row that only pushes: the normal, plus or minus a tangent."""

    weight: Array  # [contact]
    friction: Array  # [contact, dim - 1]

    @property
    def _as_rows(self) -> Rows:
        return Rows(jnp.repeat(self.weight, 2 * self.friction.shape[1]))

    def _edges(self, x: Array) -> Array:
        tangents = x[:, 1:] * self.friction
        return jnp.stack([x[:, :1] + tangents, x[:, :1] - tangents], -1).reshape(-1, 1)

    def _paired(self, edges: Array) -> tuple[Array, Array]:
        pairs = edges.reshape(*self.friction.shape, 2)
        return pairs[..., 0] + pairs[..., 1], pairs[..., 0] - pairs[..., 1]

    def cost(self, x: Array) -> Array:
        return self._as_rows.cost(self._edges(x))

    def force(self, x: Array) -> Array:
        sums, differences = self._paired(self.rows(x))
        return jnp.column_stack([sums.sum(1), differences * self.friction])

    def stiffness(self, x: Array) -> Array:
        sums, differences = self._paired(self._as_rows.stiffness(self._edges(x)))
        mixed, own = differences * self.friction, sums * self.friction**2
        lower = jnp.concatenate([mixed[..., None], own[..., None] * np.eye(own.shape[1])], 2)
        return jnp.concatenate([jnp.column_stack([sums.sum(1), mixed])[:, None], lower], 1)

    def line(self, x: Array, step: Array) -> Any:
        return self._as_rows.line(self._edges(x), self._edges(step))

    def along(self, line: Any, alpha: Array) -> tuple[Array, Array]:
        return self._as_rows.along(line, alpha)

    def rows(self, x: Array) -> Array:
        return self._as_rows.force(self._edges(x)).reshape(len(x), -1)


class Cones(NamedTuple):
    """Elliptic friction. A contact is free, or sticks, or slides on the surface of its cone."""

    weight: Array  # [contact, dim]
    friction: Array  # [contact, dim - 1]
    mu: Array  # [contact]: the friction of the cone in which the weights are equal

    def _zones(self, x: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Return where it sticks, its weight where it slides, how far it is from free, and that
        distance's gradient and its tangential curvature.
        """
        mu, normal, tangents = self.mu, x[:, 0] * self.mu, x[:, 1:] * self.friction
        speed = jnp.sqrt(dot(tangents, tangents))
        beyond, inverse = normal - mu * speed, 1 / greater(speed, TINY)
        sticks = mu * normal + speed <= 0
        sliding = self.weight[:, 0] / greater(mu * mu * (1 + mu * mu), TINY)
        sliding = jnp.where(~sticks & (beyond < 0), sliding, 0.0)
        return sticks, sliding, beyond, tangents * inverse[:, None], -beyond * mu * inverse

    def _gradient(self, heading: Array) -> Array:
        return self.mu[:, None] * jnp.column_stack(
            [jnp.ones_like(self.mu), -heading * self.friction]
        )

    def cost(self, x: Array) -> Array:
        sticks, sliding, beyond, _, _ = self._zones(x)
        return jnp.where(sticks, dot(self.weight * x, x), sliding * beyond * beyond).sum() / 2

    def force(self, x: Array) -> Array:
        sticks, sliding, beyond, heading, _ = self._zones(x)
        pull = (sliding * beyond)[:, None] * self._gradient(heading)
        return -jnp.where(sticks[:, None], self.weight * x, pull)

    def stiffness(self, x: Array) -> Array:
        sticks, sliding, _, heading, bend = self._zones(x)
        gradient, eye = self._gradient(heading), np.eye(x.shape[1])
        across = eye[1:, 1:] - heading[:, :, None] * heading[:, None]
        across *= self.friction[:, :, None] * self.friction[:, None] * bend[:, None, None]
        curved = gradient[:, :, None] * gradient[:, None] + jnp.pad(
            across, ((0, 0), (1, 0), (1, 0))
        )
        stuck = jnp.where(sticks[:, None], self.weight, 0.0)
        return sliding[:, None, None] * curved + stuck[:, :, None] * eye

    def line(self, x: Array, step: Array) -> Any:
        return x, step

    def along(self, line: Any, alpha: Array) -> tuple[Array, Array]:
        x, step = line
        x, sideways, pull = x + alpha * step, step[:, 1:] * self.friction, self.weight * step
        sticks, sliding, beyond, heading, bend = self._zones(x)
        ahead = dot(heading, sideways)
        rate = self.mu * (step[:, 0] - ahead)
        curve = rate * rate + bend * greater(dot(sideways, sideways) - ahead * ahead, 0.0)
        slope = jnp.where(sticks, dot(pull, x), sliding * beyond * rate)
        return slope.sum(), jnp.where(sticks, dot(pull, step), sliding * curve).sum()

    def rows(self, x: Array) -> Array:
        return self.force(x)
