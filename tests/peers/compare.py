"""Lists where Spool differs from a real peer: compare.py torch|paddle build/tests/probe

It fails on any difference that docs/semantics.md and docs/paddle.md do not state.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

REALS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 7.0, 5e-9, np.inf, -np.inf, np.nan]
INTEGERS = [1, -1, 2, -2, 7, -7, -8, 100]
DTYPES = ["int32", "int64", "float32", "float64"]
# The op's name in Spool, the peer's function, the inputs, and Paddle's axis.
Case = tuple[str, Callable[..., Any], list[Any], int]


def grid(dtype: str, arity: int = 2) -> list[Any]:
    """Every pair of the awkward values."""
    values = np.array(REALS if "float" in dtype else INTEGERS, dtype=dtype)
    return list(np.meshgrid(*[values] * arity))


def torch_cases() -> Iterator[Case]:
    import torch

    unary = "neg abs exp log sqrt tanh sigmoid relu sin cos logical_not".split()
    binary = """add sub mul div floor_divide remainder pow maximum minimum heaviside less
        less_equal greater greater_equal not_equal logical_and logical_or logical_xor""".split()
    for dtype in DTYPES:
        for name in unary + binary:
            yield name, getattr(torch, name), grid(dtype, 1 if name in unary else 2), -1
        yield "equal", torch.eq, grid(dtype), -1
    x, y = np.random.default_rng(0).normal(size=(2, 6, 6))
    for name in "sum mean amax amin argmax".split():
        for values in [x, np.round(x), grid("float64", 1)[0]]:
            yield name, getattr(torch, name), [values], -1
    for name in ["softmax", "log_softmax"]:
        for values in [x, grid("float64")[1], np.array([[0, -np.inf], [0, np.inf]])]:
            yield name, partial(getattr(torch, name), dim=-1), [values], -1
    yield "matmul", torch.matmul, [x, y], -1


def paddle_cases() -> Iterator[Case]:
    import paddle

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


def peer_results(peer: str, function: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    lib = __import__(peer)
    real = inputs[0].dtype.kind == "f"
    if peer == "torch":
        tensors = [lib.tensor(x, requires_grad=real) for x in inputs]
    else:
        tensors = [lib.to_tensor(x, stop_gradient=not real) for x in inputs]
    out = function(*tensors)
    results = [out.detach().numpy()]
    try:
        out.sum().backward()
    except RuntimeError:  # The op has no gradient.
        return results
    return results + [x.grad.numpy() for x in tensors if x.grad is not None]


def spool_results(probe: str, name: str, inputs: list[Any], axis: int) -> list[Any]:
    words = [name, inputs[0].dtype, axis, len(inputs)]
    for x in inputs:
        words += [x.ndim, *x.shape, *x.ravel().tolist()]
    line = subprocess.check_output([probe], input=" ".join(map(str, words)), text=True)
    results = []
    for part in line.split(";"):
        rank, *rest = part.split()
        shape = [int(size) for size in rest[: int(rank)]]
        results.append(np.array(rest[int(rank) :], dtype=float).reshape(shape))
    return results


def documented(name: str, part: str, x: list[float]) -> bool:
    """Whether a difference in the result or a gradient, at the operands x, is a stated one."""
    if name == "heaviside":
        return bool(np.isnan(x[0]))
    if name in ["elementwise_max", "elementwise_min"]:
        return part != "out" and (x[0] == x[1] or bool(np.isnan(x).any()))
    return name in ["paddle.equal", "paddle.not_equal"] and 0 < abs(x[0] - x[1]) < 1e-8


def main() -> int:
    peer, probe = sys.argv[1:]
    compared = unexplained = 0
    for name, function, inputs, axis in {"torch": torch_cases, "paddle": paddle_cases}[peer]():
        ours = spool_results(probe, name, inputs, axis)
        theirs = peer_results(peer, function, inputs)
        dtype = str(inputs[0].dtype)
        for part, a, b in zip(["out", "dx", "dy"], ours, theirs, strict=False):
            compared += a.size
            tolerance = 1e-12 if dtype == "float64" else 2e-6
            for at in map(tuple, np.argwhere(~np.isclose(a, b, tolerance, 1e-15, True))):
                operands = [float(x[at]) for x in inputs if x.shape == a.shape]
                if not documented(name, part, operands):
                    unexplained += 1
                    print(name, dtype, part, operands, "Spool:", a[at], f"{peer}:", b[at])
    print(f"{compared} values compared, {unexplained} differences that the docs do not state")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
