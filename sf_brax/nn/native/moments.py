"""These routines find means and variances."""

from dataclasses import dataclass

from sf_brax.kernel.emit import Module
from sf_brax.kernel.target import Target
from sf_brax.nn.native.routine import Routine


@dataclass(frozen=True)
class RowMoments:
    """The routine is `run(row, mean, var, row_time, steps, agents)`. The variance is unbiased."""

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        count = code.times("%steps", "%agents")
        mean = self._quotient(code, self._sum(code, None), count)
        squares = self._sum(code, code.splat("float", mean))
        code.set("float", "%mean", mean)
        code.set("float", "%var", self._quotient(code, squares, code.minus(count, 1)))
        return code.module(["row", "mean", "var"], ["row_time", "steps", "agents"])

    def _quotient(self, code: Routine, total: str, count: str) -> str:
        exact = code.add(f"fdiv double {total}, {code.add(f'sitofp i64 {count} to double')}")
        return code.add(f"fptrunc double {exact} to float")

    def _sum(self, code: Routine, mean: str | None) -> str:
        """Sums the values, or their squared distances from `mean`, in double precision."""
        floats, doubles = code.floats, code.vector("double")
        total = code.variable(doubles, "zeroinitializer")
        with code.counting(0, "%steps") as time, code.counting(0, "%agents", code.width) as agent:
            mask = code.first_lanes(code.minus("%agents", agent))
            offset = code.plus(code.times(time, "%row_time"), code.times(agent, 4))
            x = code.read(code.at("%row", offset), mask=mask)
            if mean:
                x = code.add(f"fsub {floats} {x}, {mean}")
                x = code.add(f"fmul {floats} {x}, {x}")
                zero = code.const(0.0, "f")
                x = code.add(f"select {code.type('b')} {mask}, {floats} {x}, {floats} {zero}")
            wide = code.add(f"fpext {floats} {x} to {doubles}")
            code.set(doubles, total, code.add(f"fadd {doubles} {code.get(doubles, total)}, {wide}"))
        lanes = doubles, code.get(doubles, total)
        return code.call(
            f"llvm.vector.reduce.fadd.v{code.width}f64", "double", ("double", "0.0"), lanes
        )


@dataclass(frozen=True)
class Shortfall:
    """`run(x, wanted, out, size)` stores how far the mean of `x` is below `wanted`."""

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        terms = code.read_one("%wanted"), code.mean(code.total_of("%x", "%size"), "%size")
        code.write_one("%out", code.compute(lambda wanted, mean: wanted - mean, *terms))
        return code.module(["x", "wanted", "out"], ["size"])
