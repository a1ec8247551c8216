"""Lists where <spool/paddle.hpp> differs from PaddlePaddle: paddle_ops.py build/tests/probe

It fails on any difference that docs/paddle.md does not state.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
from probe import Array, Probe, result_gradient

REALS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 7.0, 5e-9, np.inf, -np.inf, np.nan]
INTEGERS = [1, -1, 2, -2, 7, -7, -8, 100]
DTYPES = ["int32", "int64", "float32", "float64"]

# The op's name in Spool, Paddle's function, the inputs, and the axis.
Case = tuple[str, Callable[..., Any], list[Any], int]


def grid(dtype: str, arity: int = 2) -> list[Any]:
    """Every pair of the awkward values."""
    values = np.array(REALS if "float" in dtype else INTEGERS, dtype=dtype)
    return list(np.meshgrid(*[values] * arity))


def paddle_cases() -> Iterator[Case]:
    names = dict(add="add", sub="subtract", mul="multiply", div="divide", max="maximum")
    names |= dict(min="minimum", heaviside="heaviside", floordiv="floor_divide")
    for dtype in DTYPES:
        for ours, theirs in names.items():
            if ours != "floordiv" or "int" in dtype:
                yield f"elementwise_{ours}", getattr(paddle, theirs), grid(dtype), -1
        for name in "less_than less_equal greater_than greater_equal equal not_equal".split():
            yield f"paddle.{name}", getattr(paddle, name), grid(dtype), -1
        for name in ["logical_and", "logical_or", "logical_xor"]:
            yield name, getattr(paddle, name), grid(dtype), -1
        yield "logical_not", paddle.logical_not, grid(dtype, 1), -1
    rng = np.random.default_rng(0)
    big = rng.normal(size=(2, 3, 4, 5))
    for name in ["elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div"]:
        legacy = getattr(paddle._legacy_C_ops, name)
        for shape, axis in [((3, 4), 1), ((2,), 0), ((2, 1), 0), ((4, 5), -1)]:
            small = rng.normal(size=shape)
            for pair in [[big, small], [small, big]]:
                yield name, lambda x, y, f=legacy, a=axis: f(x, y, "axis", a), pair, axis


def paddle_results(function: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    tensors = [paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in inputs]
    out = function(*tensors)
    if out.is_floating_point():
        out.backward(paddle.to_tensor(result_gradient(out.shape)).astype(out.dtype))
    return [out.numpy()] + [x.grad.numpy() for x in tensors if x.grad is not None]


def documented(name: str, part: str, x: list[float]) -> bool:
    """Whether a difference in the result or a gradient, at the operands x, is a stated one."""
    if name in ["elementwise_max", "elementwise_min"]:
        return part != "out" and (x[0] == x[1] or bool(np.isnan(x).any()))
    return name in ["paddle.equal", "paddle.not_equal"] and 0 < abs(x[0] - x[1]) < 1e-8


def main() -> int:
    probe = Probe(sys.argv[1])
    compared = unexplained = 0
    for name, function, inputs, axis in paddle_cases():
        dtype = str(inputs[0].dtype)
        attributes = {} if axis == -1 else {"axis": axis}
        ours = [a.values for a in probe.call(name, [Array(dtype, x) for x in inputs], attributes)]
        theirs = paddle_results(function, inputs)
        for part, a, b in zip(["out", "dx", "dy"], ours, theirs, strict=False):
            compared += a.size
            tolerance = 1e-12 if dtype == "float64" else 2e-6
            for at in map(tuple, np.argwhere(~np.isclose(a.real, b, tolerance, 1e-15, True))):
                operands = [float(x[at]) for x in inputs if x.shape == a.shape]
                if not documented(name, part, operands):
                    unexplained += 1
                    print(name, dtype, part, operands, "Spool:", a[at], "Paddle:", b[at])
    print(f"{compared} values compared, {unexplained} differences that the docs do not state")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
