"""Compares ops' values and gradients with PyTorch's: torch_ops.py build/tests/probe [SEED]

It sweeps what is too large for tests/fixtures: random shapes in every dtype and pair of dtypes,
with and without special values. It fails on any difference that docs/semantics.md does not state.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
import torch
from probe import Array, Probe, result_gradient
from torch_cases import Case, Draw, all_cases, mixed_cases, torch_dtype

INTEGERS = ["boolean", "uint8", "int8", "int16", "int32", "int64"]
TOLERANCES = dict(float16=4e-3, bfloat16=3e-2, float32=2e-5, float64=1e-11)
TOLERANCES |= dict(complex64=2e-5, complex128=1e-11)
NARROW = ["float16", "bfloat16"]


def torch_results(case: Case, widen: bool) -> list[Any]:
    """With `widen`, narrow floats are computed in float32 and rounded once, as Spool's are."""
    leaves = [
        x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in case.inputs
    ]
    narrow = [x.dtype for x in leaves if widen and x.is_floating_point() and x.element_size() == 2]
    out = case.function(*(x.float() if x.dtype in narrow else x for x in leaves))
    if narrow and out.dtype == torch.float32:
        out = out.to(narrow[0])
    if not out.requires_grad or case.name == "floor_divide":
        return [out]
    seed = torch.tensor(result_gradient(out.shape)).to(out.dtype)
    if case.is_mixed:  # PyTorch's own formulas round, or wrap, in the narrower operand's dtype.
        wide = torch.promote_types(out.dtype, torch.float32)
        operands = [*leaves[:-2], *(x.to(wide) for x in leaves[-2:])]
        case.function(*operands).backward(seed.to(wide))
    else:
        out.backward(seed)
    return [out] + [x.grad for x in leaves if x.requires_grad]


def as_array(x: Any) -> Array:
    name = str(x.dtype).removeprefix("torch.").replace("bool", "boolean")
    return Array(name, x.detach().resolve_conj().resolve_neg().to(torch.complex128).numpy())


def stated(
    name: str, is_gradient: bool, has_nan: bool, x: list[Any], ours: Any, theirs: Any
) -> str | None:
    """The row of docs/semantics.md that covers a difference at the operands x."""
    if name == "heaviside" and np.isnan(x[0]):
        return "heaviside of NaN"
    if name == "elu" and is_gradient and np.isnan(x[0]) and np.isnan(ours):
        return "PyTorch gives NaN too, but not in the tail of its vector loop"
    if name in ["atanh", "asin", "acos", "acosh"] and is_gradient and abs(abs(x[0]) - 1) < 0.01:
        return "a gradient that cancels in PyTorch" if np.isclose(ours, theirs, 0.1) else None
    is_infinite = not np.isfinite(x).all()
    if np.isnan(theirs) and not np.isnan(ours):
        if (name in ["silu", "gelu"] and is_infinite) or (name == "cross_entropy" and has_nan):
            return "an infinite logit or activation"
    if is_gradient and np.isnan(theirs) and not np.isnan(ours):
        if name == "cross_entropy" and ours == 0:
            return "the gradient of an ignored row"
        at_origin = name in ["hypot", "norm"] and not any(x)
        has_limit = name in ["atan2", "copysign", "logaddexp", "logsumexp", "pow", "prod"]
        if at_origin or (has_limit and is_infinite):
            return "a gradient at a singular or infinite point"
    if is_gradient and has_nan and name in ["prod", "norm", "var", "std", "segment_max"]:
        return "the gradient of a lane whose result is NaN"
    return None


def is_wider_integer(case: Case, text: str) -> bool:
    """Whether a difference comes from a 0-d integer that PyTorch wraps to the other's dtype."""
    x, y = case.inputs[-2:]
    if y.ndim != 0 or any(each.is_floating_point() or each.is_complex() for each in [x, y]):
        return False
    return y.to(x.dtype).item() != y.item() or "out of range" in text


def differences(probe: Probe, case: Case, dtype: str) -> Iterator[tuple[str | None, str]]:
    """Yields each difference, with the row that states it, and an empty one for a match."""
    try:
        theirs = [as_array(x) for x in torch_results(case, dtype in NARROW)]
    except (RuntimeError, TypeError, IndexError, ValueError):
        return  # PyTorch lacks this dtype or gradient, so there is nothing to compare with.
    inputs = [as_array(x) for x in case.inputs]
    try:
        ours = probe.call(case.name, inputs, case.attributes)
    except ValueError as error:
        is_stated = "complex" in dtype or (dtype, case.name) == ("boolean", "square")
        is_stated = is_stated and "is not supported" in str(error)
        yield ("an op that takes no complex or boolean operand" if is_stated else None), str(error)
        return
    if len(ours) != len(theirs):
        yield None, f"{len(ours) - 1} gradients, and PyTorch has {len(theirs) - 1}"
    for k, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        part = f"gradient {k - 1}" if k else "result"
        if (a.dtype, a.values.shape) != (b.dtype, b.values.shape):
            row = None
            if case.name in ["any", "all"] and dtype == "uint8":
                row = "any and all give booleans"
            if (a.dtype, b.dtype) == ("complex64", "complex32"):
                row = "there is no complex32"
            yield row, f"{part}: {a}, not {b}"
            continue
        tolerance = max(TOLERANCES.get(each.dtype, 0) for each in [a, ours[0]])
        close = np.isclose(a.values, b.values, tolerance, tolerance * case.scale, equal_nan=True)
        for at in map(tuple, np.argwhere(~np.atleast_1d(close))):
            at = at[: a.values.ndim]
            x = [v[at].real for _, v in inputs if v.shape == a.values.shape]
            row = stated(
                case.name, k > 0, np.isnan(theirs[0].values).any(), x, a.values[at], b.values[at]
            )
            yield row, f"{part} at {x}: {a.values[at]}, and PyTorch has {b.values[at]}"
    yield "compared", ""


def every_case(rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    dtypes = INTEGERS + list(TOLERANCES)
    for dtype in dtypes:
        for turn in range(6):
            special = turn % 2 == 1 and not dtype.startswith("complex")
            for case in all_cases(Draw(rng, torch_dtype(dtype), special)):
                yield dtype, case
    for pair in permutations(dtypes, 2):
        for case in mixed_cases(*(Draw(rng, torch_dtype(each), False) for each in pair)):
            yield " with ".join(pair), case


def main() -> int:
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    torch.backends.mkldnn.enabled = False  # Its gelu gives NaN for inf, and ATen's does not.
    probe = Probe(sys.argv[1])
    rng = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    counts: Counter[str] = Counter()
    unexplained: Counter[str] = Counter()
    cases = list(every_case(rng))
    missing = {case.name for _, case in cases}
    for dtype, case in cases:
        for row, text in differences(probe, case, dtype):
            if row is None and case.is_mixed and is_wider_integer(case, text):
                row = "a 0-d integer of another dtype"
            counts[row or "differences that the docs do not state"] += 1
            if row == "compared":
                missing.discard(case.name)
            if row is None and unexplained[case.name] < 3:
                unexplained[case.name] += 1
                print(case.name, dtype, case.attributes, text)
    for row, count in sorted(counts.items()):
        print(f"{count:7} {row}")
    if missing:
        print("never compared:", *sorted(missing))
    return 1 if unexplained or missing else 0


if __name__ == "__main__":
    sys.exit(main())
