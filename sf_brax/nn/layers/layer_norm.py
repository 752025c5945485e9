"""Layer normalisation (Ba, Kiros and Hinton, arXiv 1607.06450), with a gain and a bias."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sf_brax.kernel.emit import Module
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import Target
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.layer import Layer, Shapes
from sf_brax.nn.native.activating import activated
from sf_brax.nn.native.routine import Element, Routine

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from sf_brax.nn.bench import Bench, Values
    from sf_brax.nn.layers.layer import Form, Weights

_EPSILON = 1e-5  # torch's
_ROWS = 4  # at once, since one row's sums would wait for each other


class LayerNorm(Layer):
    """Its steps overwrite the input with its standardised values, and those with its gradient."""

    has_steps = True

    def shapes(self) -> Shapes:
        return {f"{self.name}.weight": (self.outputs,), f"{self.name}.bias": (self.outputs,)}

    def initialise(self, flat: Tensor, luck: Generator) -> bool:
        self.named(flat)[f"{self.name}.weight"].fill_(1)
        return True

    def form(self, weights: Weights) -> Form:
        from torch.nn.functional import layer_norm

        gain, bias = (weights[name] for name in self.shapes())
        return lambda x: layer_norm(x, (self.outputs,), gain, bias, _EPSILON)

    def forward_steps(self, bench: Bench, x: Values, out: Values) -> list[Step]:
        if not (code := bench.code):
            return super().forward_steps(bench, x, out)
        assert self.activation
        gain, bias = self.named(bench.weights).values()
        routine = _Forward(code.element, self.activation)
        others = code.per_sample(self), gain, bias, out.slope_offset
        return [code.on_rows(routine, x.values, out.values, *others)]

    def _backward_by_torch(self, params: Tensor, x: Values, out: Values, sums: Tensor) -> None:
        """Without autograd, whose own threads would take part in a CUDA graph's capture."""
        import torch

        aten, size, weights = torch.ops.aten, [self.outputs], self.named(params).values()
        _, *moments = aten.native_layer_norm(x.values, size, *weights, _EPSILON)
        d_x, *slopes = aten.native_layer_norm_backward(
            out.gradient, x.values, size, *moments, *weights, [True] * 3
        )
        for total, slope in zip(self.named(sums).values(), slopes, strict=True):
            total.add_(slope) if sums.dtype == torch.float32 else total.copy_(slope)
        assert x.gradient is not None
        x.gradient.copy_(d_x)

    def backward_steps(self, bench: Bench, x: Values, out: Values, sums: Tensor) -> list[Step]:
        if not (code := bench.code):
            return [lambda: self._backward_by_torch(bench.weights, x, out, sums)]
        assert out.gradient is not None
        gain, _ = self.named(bench.weights).values()
        others = code.per_sample(self), gain, *self.named(sums).values()
        return [code.on_rows(_Backward(code.element), x.values, out.gradient, *others)]


def _row_statistics(code: Routine, rows: list[str]) -> tuple[list[str], list[str]]:
    """Each row's mean, and one over its deviation."""
    totals, squares = code.sums(len(rows)), code.sums(len(rows))
    for at in code.across("%columns"):
        for row, total in zip(rows, totals, strict=True):
            code.accumulate(total, at.read(row))
    means = [code.mean(total, "%columns") for total in totals]
    for at in code.across("%columns"):
        for row, mean, total in zip(rows, means, squares, strict=True):
            square = code.compute(lambda x, m: (x - m) * (x - m), at.read(row), mean)
            code.accumulate(total, square, at.mask)
    variances = [code.mean(total, "%columns") for total in squares]
    return means, [code.compute(lambda v: 1 / (v + _EPSILON).call("sqrt"), v) for v in variances]


@dataclass(frozen=True)
class _Forward:
    element: Element
    activation: Activation

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        with code.counting(0, "%rows", _ROWS) as top:
            # Past the end the last row comes again, so every read comes before any write.
            rows = [code.least(code.plus(top, k), code.minus("%rows", 1)) for k in range(_ROWS)]
            xs, outs = (
                [code.at(f"%{name}", code.times(row, f"%{name}_row")) for row in rows]
                for name in "xy"
            )
            means, scales = _row_statistics(code, xs)
            for row, scale in zip(rows, scales, strict=True):
                code.write(
                    code.at("%scales", code.times(row, 4)), scale, mask=code.first_lanes("1")
                )
            for at in code.across("%columns"):
                terms = zip(map(at.read, xs), means, scales, strict=True)
                zs = [code.compute(lambda x, m, s: (x - m) * s, *each) for each in terms]
                gain, bias = at.read("%gain"), at.read("%bias")
                for x, out, z in zip(xs, outs, zs, strict=True):
                    at.write(x, z)
                    y = code.compute(lambda z, g, b: z * g + b, z, gain, bias)
                    y, slope = activated(code, self.activation, y)
                    at.write(out, y, self.element)
                    if slope:
                        at.write(code.at(out, "%slopes"), slope, self.element)
        return code.row_module(["scales", "gain", "bias"], ["slopes"])


@dataclass(frozen=True)
class _Backward:
    element: Element

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        with code.counting(0, "%rows") as row:
            x, d_out = (code.at(f"%{name}", code.times(row, f"%{name}_row")) for name in "xy")
            totals = code.sums(2)
            for at in code.across("%columns"):
                z, d = at.read(x), at.read(d_out, self.element)
                d_z = code.compute(lambda d, g: d * g, d, at.read("%gain"))
                code.accumulate(totals[0], d_z)
                code.accumulate(totals[1], code.compute(lambda d, z: d * z, d_z, z))
                at.write(
                    "%d_gain", code.compute(lambda s, d, z: s + d * z, at.read("%d_gain"), d, z)
                )
                at.write("%d_bias", code.compute(lambda s, d: s + d, at.read("%d_bias"), d))
            shift, tilt = (code.mean(total, "%columns") for total in totals)
            scale = code.splat("float", code.get("float", code.at("%scales", code.times(row, 4))))
            for at in code.across("%columns"):
                d_z = code.compute(
                    lambda d, g: d * g, at.read(d_out, self.element), at.read("%gain")
                )
                rest = code.compute(lambda d, a, z, b: d - a - z * b, d_z, shift, at.read(x), tilt)
                at.write(x, code.compute(lambda d, s: d * s, rest, scale))
        return code.row_module(["scales", "gain", "d_gain", "d_bias"], [])
