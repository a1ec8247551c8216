"""For each of Spool's ops: PyTorch's function, random inputs, and the attributes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 25.0, -25.0, 1000.0, -1000.0, np.inf, -np.inf, np.nan]
UNARY = """neg abs exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal square erf sin cos tan asin
acos atan sinh cosh tanh asinh acosh atanh floor ceil round trunc sign sigmoid relu isnan isinf
isfinite logical_not bitwise_not conj real imag""".split()
BINARY = """add sub mul div floor_divide remainder fmod pow maximum minimum fmax fmin clamp_min
clamp_max atan2 hypot logaddexp copysign less less_equal greater greater_equal not_equal logical_and
logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
""".split()


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, name.replace("boolean", "bool"))


@dataclass
class Case:
    name: str
    function: Callable[..., Any]
    inputs: list[Any]
    attributes: dict[str, float] = field(default_factory=dict)
    scale: float = 1  # The size of the terms whose rounding a small result may carry.
    is_mixed: bool = False  # Whether the last two inputs differ in dtype.


@dataclass
class Draw:
    rng: np.random.Generator
    dtype: torch.dtype
    special: bool

    def below(self, high: int, low: int = 0) -> int:
        return int(self.rng.integers(low, high))

    def shape(self, least_rank: int = 1) -> list[int]:
        return [self.below(7, 2) for _ in range(self.below(4, least_rank))]

    def index(self, shape: list[int], high: int) -> Any:
        return torch.tensor(self.rng.integers(0, high, shape))

    def values(self, shape: list[int], share_special: float = 0.15) -> Any:
        x = np.array(self.rng.normal(size=shape) * 2)
        if self.dtype.is_complex:
            return torch.tensor(x + 1j * self.rng.normal(size=shape)).to(self.dtype)
        if not self.dtype.is_floating_point:
            return torch.tensor(np.array(x * 2 + np.sign(x))).long().to(self.dtype)
        if self.special:
            x = np.where(self.rng.random(shape) < share_special, self.rng.choice(SPECIAL, shape), x)
        cast = torch.tensor(x).to(self.dtype)
        return torch.where(cast.isnan(), cast.abs(), cast)  # The probe cannot read a NaN's sign.


def keyed(name: str, function: Callable[..., Any], *inputs: Any, **attributes: Any) -> Case:
    """A case in which PyTorch's keywords are Spool's attributes."""
    return Case(name, partial(function, **attributes), list(inputs), attributes, scale=4)


def heaviside(x: Any, y: Any) -> Any:
    """PyTorch's has no gradient, so that comes from `where`."""
    out = torch.heaviside(x.detach(), y.detach())
    return torch.where(x == 0, y, torch.where(x == x, out, x * 0)) if x.requires_grad else out


def elementwise_cases(draw: Draw) -> Iterator[Case]:
    shape = [400] if draw.special else draw.shape(0)

    def operands(count: int) -> list[Any]:
        trailing = [shape if draw.special else shape[draw.below(2) :] for _ in range(count)]
        return [draw.values(each, 0.7) for each in trailing]

    for name in UNARY + BINARY:
        yield Case(name, getattr(torch, name), operands(1 if name in UNARY else 2))
    if draw.dtype in [torch.float32, torch.float64]:
        yield Case("complex", torch.complex, operands(2))
    yield Case("equal", torch.eq, operands(2))
    yield Case("heaviside", heaviside, operands(2))
    yield Case("clamp", torch.clamp, operands(3))
    yield Case("lerp", torch.lerp, operands(3), scale=4)
    yield Case("where", torch.where, [draw.index(shape, 2) == 0, *operands(2)])
    yield Case("silu", F.silu, operands(1))
    yield Case("gelu", F.gelu, operands(1))
    yield Case("gelu", partial(F.gelu, approximate="tanh"), operands(1), {"approximate": 1})
    yield keyed("leaky_relu", F.leaky_relu, *operands(1), negative_slope=0.2)
    yield keyed("elu", F.elu, *operands(1), alpha=1.5)
    yield keyed("softplus", F.softplus, *operands(1), beta=2, threshold=10)
    yield keyed("nan_to_num", torch.nan_to_num, *operands(1), nan=3, posinf=4, neginf=-5)
    yield keyed("isclose", torch.isclose, *operands(2), rtol=0.5, atol=0.25, equal_nan=True)
    yield Case("cast", lambda x: x.to(torch.complex128), operands(1), {"dtype": 11})


def mixed_cases(first: Draw, second: Draw) -> Iterator[Case]:
    """Operands of two dtypes. One that is 0-d counts for less in promotion."""
    for shape in [[5], []]:
        x, y = first.values([5]), second.values(shape)
        for name in BINARY:
            yield Case(name, getattr(torch, name), [x, y], scale=4, is_mixed=True)
        yield Case("where", torch.where, [first.index([5], 2) == 0, x, y], is_mixed=True)


def values_of(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **keywords: function(*inputs, **keywords).values


def segments(reduce: str, x: Any, offsets: Any) -> Any:
    return torch.segment_reduce(x, reduce, offsets=offsets)


def reduction_cases(draw: Draw) -> Iterator[Case]:
    x = draw.values(draw.shape())
    dim, flag = draw.below(x.ndim, -x.ndim), draw.below(2) == 1
    for name in "sum mean prod amax amin any all argmax argmin var std norm".split():
        yield keyed(name, getattr(torch, name), x)
        yield keyed(name, getattr(torch, name), x, dim=dim, keepdim=flag)
    yield keyed("logsumexp", torch.logsumexp, x, dim=dim, keepdim=flag)
    yield keyed("var", torch.var, x, dim=dim, correction=0)
    for p in [1, 3, 0.5, -1, np.inf]:
        yield keyed("norm", torch.norm, x, p=p, dim=dim)
    for name in ["max", "min"]:
        yield keyed(name, values_of(getattr(torch, name)), x, dim=dim, keepdim=flag)
    for name in ["cumsum", "softmax", "log_softmax"]:
        yield keyed(name, getattr(torch, name), x, dim=dim)
    stable = partial(torch.sort, stable=True)
    yield keyed("sort", values_of(stable), x, dim=dim, descending=flag)
    yield keyed("argsort", partial(torch.argsort, stable=True), x, dim=dim, descending=flag)
    # Which of several equal elements topk takes is open in PyTorch, so these differ.
    distinct = torch.tensor(draw.rng.permutation(100)[:60]).reshape(6, 10).to(x.dtype)
    yield keyed("topk", values_of(torch.topk), distinct, k=3, dim=draw.below(2), largest=flag)
    offsets = torch.tensor([0, *sorted(draw.index([3], len(x) + 1).tolist()), len(x)])
    for kind in ["sum", "mean", "max"]:
        yield Case(f"segment_{kind}", partial(segments, kind), [x, offsets], scale=4)


def indexing_cases(draw: Draw) -> Iterator[Case]:
    shape = draw.shape(2)
    x, y, mask = draw.values(shape), draw.values(shape), draw.index(shape[1:], 2) == 0
    dim, offset = draw.below(len(shape)), draw.below(3, -2)
    index = draw.index([draw.below(n + 1, 1) for n in shape], shape[dim])
    along = {"dim": dim}
    yield Case("cat", lambda *parts: torch.cat(parts, dim), [x, y, x], along)
    yield Case("stack", lambda *parts: torch.stack(parts, dim), [x, y], along)
    yield Case("split", lambda x: x.split(1, dim)[1], [x], along | {"size": 1, "part": 1})
    yield Case("chunk", lambda x: x.chunk(4, dim)[1], [x], along | {"chunks": 4, "part": 1})
    yield Case("repeat", lambda x, n: x.repeat(n.tolist()), [x, draw.index([4], 3) + 1], scale=9)
    yield Case("flip", lambda x: x.flip(dim), [x], along)
    for number, mode in enumerate(["constant", "reflect", "replicate", "circular"]):
        inputs = [x, draw.index([2], 3) - int(mode == "constant")]
        yield Case("pad", lambda x, n, m=mode: F.pad(x, n.tolist(), m), inputs, {"mode": number})
    yield keyed("tril", torch.tril, x, diagonal=offset)
    yield keyed("triu", torch.triu, x, diagonal=offset)
    yield keyed("diagonal", torch.diagonal, x, offset=offset, dim1=-1, dim2=0)
    yield Case("index_select", lambda x, i: x.index_select(dim, i), [x, index.flatten()], along)
    yield Case("gather", lambda x, i: x.gather(dim, i), [x, index], along)
    inputs = [x, index, draw.values(list(index.shape))]
    yield Case("scatter_add", lambda x, i, y: x.scatter_add(dim, i, y), inputs, along, scale=4)
    yield keyed("masked_fill", torch.masked_fill, x, mask, value=1)
    yield Case("masked_select", torch.masked_select, [x, mask])
    yield Case("nonzero", torch.nonzero, [x * mask])
    yield keyed("one_hot", F.one_hot, index, num_classes=-1)


def layer_cases(draw: Draw) -> Iterator[Case]:
    m, k, n = (draw.below(6, 1) for _ in range(3))
    for left, right in [([m, k], [k, n]), ([2, 1, m, k], [3, k, n]), ([k], [2, k, n])]:
        yield Case("matmul", torch.matmul, [draw.values(left), draw.values(right)], scale=9)
    inputs = [draw.values([2, m, k]), draw.values([n, k]), draw.values([n])]
    yield Case("linear", F.linear, inputs, scale=9)
    logits, labels = draw.values([m, k]), draw.index([m], k)
    yield Case("cross_entropy", F.cross_entropy, [logits, labels])
    yield keyed(
        "cross_entropy", F.cross_entropy, logits, labels, ignore_index=0, label_smoothing=0.2
    )
    for name in ["mse_loss", "l1_loss", "huber_loss"]:
        yield Case(name, getattr(F, name), [logits, draw.values([m, k])], scale=4)
    yield Case("embedding", F.embedding, [draw.index([n, 2], m), logits], scale=4)

    if not draw.dtype.is_floating_point:
        return

    yield keyed("dropout", F.dropout, logits, p=0)
    inputs = [logits.nan_to_num(0, 1000, -1000), draw.values([m, k], 0).sigmoid()]
    yield Case("binary_cross_entropy_with_logits", F.binary_cross_entropy_with_logits, inputs)
    images = draw.values([2, 4, m + 4, n + 4], 0.01)
    window = dict(stride=draw.below(3, 1), padding=draw.below(2))
    yield keyed("max_pool2d", F.max_pool2d, images, kernel_size=3, dilation=2, **window)
    yield keyed("avg_pool2d", F.avg_pool2d, images, kernel_size=2, **window)
    if draw.special:  # In a product of sums, where NaN spreads depends on the order of the terms.
        return
    inputs = [images, draw.values([6, 2, 3, 2]), draw.values([6])]
    yield replace(keyed("conv2d", F.conv2d, *inputs, dilation=2, groups=2, **window), scale=30)
    scale, shift = draw.values([n + 4]), draw.values([n + 4])
    yield Case(
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [images, scale, shift],
        scale=9,
    )
    yield Case("rms_norm", lambda x, w: F.rms_norm(x, w.shape, w), [images, scale], scale=9)
    inputs = [images, *(draw.values([4]).abs() for _ in range(4))]
    yield Case("batch_norm", batch_norm, inputs, {"training": 1}, scale=30)
    inputs = [
        draw.values([2, 3, 9 * m, k]),
        draw.values([2, 3, 9 * n, k]),
        draw.values([2, 3, 9 * n, 2]),
    ]
    inputs.append(draw.index([9 * m, 9 * n], 2) == 0)
    yield Case("scaled_dot_product_attention", F.scaled_dot_product_attention, inputs, scale=30)


def batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any) -> Any:
    """The statistics get no gradient, which the probe reports as zeros."""
    out = F.batch_norm(x, mean.detach().clone(), variance.detach().clone(), weight, bias, True)
    return out + 0 * (mean + variance).sum()


def all_cases(draw: Draw) -> Iterator[Case]:
    for family in [elementwise_cases, reduction_cases, indexing_cases, layer_cases]:
        yield from family(draw)
