"""The table of ops on arrays. A row has an op's notation, its value and one rule.

Both modes follow from that rule, by the kind of the row:

    Linear      linear in each operand. The rule gives the adjoints: what δ sends to each.
    Reduction   one number from many. The rule gives ∂output/∂entry for every entry.
    Symmetric   its Jacobian is symmetric. The rule multiplies a vector by it.

Rules are only notation: a view checks each against the scalar graph before it shows it. `RECORDED`
says which rows a recorded block may stand for. `views` says how entries were rearranged.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid import ops
from microgrid.symbolic import symbols
from microgrid.symbolic.arrays import Notation, Shape, ones, shape_of
from microgrid.symbolic.factors import times, with_numbers_outside
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.text import index_text

Axes = tuple[int, ...]


class ArrayOp(Notation):
    """An op on arrays, with its notation, a function for its value, and a rule for its derivative.

    In `vjp` and `jvp`, `y` is the term that stands for the output, and `xs` are the operands. An
    op that appears only in the rules of others needs no rule of its own.
    """

    def __init__(
        self,
        name: str,
        compute: Callable[..., Any],
        rule: Callable[..., Any] = NotImplemented,
        **spelling: str,
    ) -> None:
        super().__init__(name, **spelling)
        self.compute, self.rule = compute, rule

    def on(self, *xs: Term) -> Term:
        """Apply the op to these terms, and compute the result's number."""
        return self.of(self.compute(*(x.number for x in xs)), *xs)

    def vjp(self, y: Term, xs: Sequence[Term], i: int, delta: Term) -> Term:
        """Return the vector-Jacobian product: operand i's share of the output's gradient δ."""
        raise NotImplementedError

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        """Return the Jacobian-vector product: what operand i's tangent adds to the output's."""
        raise NotImplementedError


class Linear(ArrayOp):
    """An op that is linear in each operand. `rule(i, δ, *xs)` gives the adjoint for operand i."""

    def vjp(self, y: Term, xs: Sequence[Term], i: int, delta: Term) -> Term:
        return with_numbers_outside(lambda delta: self.rule(i, delta, *xs), delta)

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        return with_numbers_outside(lambda t: self.on(*xs[:i], t, *xs[i + 1 :]), tangent)


class Joining(Linear):
    """An op that is linear in all its operands taken together, as a concatenation is.

    Its tangent is the op itself on all their tangents, and so is no sum of `jvp`s.
    """


class Reduction(ArrayOp):
    """An op that reduces its first operand along `axes`, or along every axis if that is None.

    `rule(y, *xs)` gives ∂y/∂entry for each entry of the first operand.
    """

    axes: Axes | None = None

    def vjp(self, y: Term, xs: Sequence[Term], i: int, delta: Term) -> Term:
        shape = shape_of(xs[0])
        local, kept = self._local(y, xs, i), _kept(shape, self.axes)
        if _lines_up(shape_of(delta), kept):
            return times(local, delta)
        if len(shape) == 2:  # a vector is a column
            return times(local, with_numbers_outside(lambda x: outer.on(x, ones(shape[1:])), delta))
        return times(local, reshaped(delta, kept))

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        return summed(times(self._local(y, xs, i), tangent), self.axes, shape_of(y))

    def _local(self, y: Term, xs: Sequence[Term], i: int) -> Term:
        kept = _kept(shape_of(xs[0]), self.axes)
        if i:
            raise NotImplementedError
        return times(self.rule(y if _lines_up(shape_of(y), kept) else reshaped(y, kept), *xs))


class Symmetric(ArrayOp):
    """An op whose Jacobian is symmetric, such as softmax. `rule(y, x, v)` is the Jacobian × v."""

    def vjp(self, y: Term, xs: Sequence[Term], i: int, delta: Term) -> Term:
        return with_numbers_outside(functools.partial(self.rule, y, *xs), delta)

    jvp = vjp  # type: ignore[assignment]


def _kept(shape: Shape, axes: Axes | None) -> Shape:
    """Return the shape that a reduction along these axes has with `keepdims=True`."""
    return tuple(1 if axes is None or i in axes else size for i, size in enumerate(shape))


def _lines_up(shape: Shape, kept: Shape) -> bool:
    """Check whether broadcasting treats an array of `shape` as one of the shape `kept`."""
    return (1,) * (len(kept) - len(shape)) + shape == kept


def _call(name: str, count: int, *settings: str) -> str:
    """Build the notation of a call with `count` operands, such as "sum({0}, axis=1)"."""
    return f"{name}({', '.join([*(f'{{{i}}}' for i in range(count)), *settings])})"


def _minus(a: Term, b: Term) -> Term:
    return written(ops.sub, a, b)


# Products and rearrangements


def transposed(x: Term) -> Term:
    """Swap the last two axes of x, simplifying (Aᵀ)ᵀ to A and (AB)ᵀ to BᵀAᵀ."""
    if x.shows(transpose):
        return x.operands[0]
    if x.shows(outer):
        return outer.on(*reversed(x.operands))
    if x.shows(matmul) and all(len(shape_of(v)) == 2 for v in x.operands):
        return product(*map(transposed, reversed(x.operands)))
    return transpose.on(x)


def product(a: Term, b: Term) -> Term:
    """Return the term for a @ b. Vectors are columns, so vector @ matrix is written Bᵀa."""
    if len(shape_of(a)) == 1 and len(shape_of(b)) > 1:
        return product(transposed(b), a)
    return (inner if len(shape_of(a)) == 1 else matmul).on(a, b)


def _through_product(i: int, delta: Term, a: Term, b: Term) -> Term:
    """Return the gradient of operand i of a @ b, given the product's gradient δ."""
    if len(shape_of(b)) > 1:
        share = product(transposed(a), delta) if i else product(delta, transposed(b))
    elif len(shape_of(a)) == 2:
        share = product(transposed(a), delta) if i else outer.on(delta, b)
    else:
        share = times(reshaped(delta, (*shape_of(delta), 1)), (a, b)[1 - i])
    return summed_to(shape_of((a, b)[i]), share)


transpose = Linear(
    "transpose",
    lambda x: np.swapaxes(x, -1, -2),
    lambda _, delta, x: transposed(delta),
    postfix="ᵀ",
)
as_row = Linear(
    "as_row", np.atleast_2d, lambda _, delta, x: reshaped(delta, shape_of(x)), postfix="ᵀ"
)
matmul = Linear("matmul", np.matmul, _through_product)
inner = Linear("inner", np.dot, lambda i, delta, *xs: times(xs[1 - i], delta))
outer = Linear(
    "outer", np.outer, lambda i, delta, *xs: product(transposed(delta) if i else delta, xs[1 - i])
)
diag: Linear = Linear("diag", np.diag, lambda _, delta, x: diag.on(delta))
trace = Reduction("trace", np.trace, lambda y, x: Term(np.eye(len(x.number), len(x.number.T)), "I"))


def einsum(inputs: Sequence[str], output: str) -> Linear:
    """Build `np.einsum` for these subscripts. An operand's adjoint swaps it with the output."""

    def rule(i: int, delta: Term, *xs: Term) -> Term:
        swapped = einsum([*inputs[:i], output, *inputs[i + 1 :]], inputs[i])
        return swapped.on(*xs[:i], delta, *xs[i + 1 :])

    subscripts = f"{','.join(inputs)}->{output}"
    notation = _call("einsum", len(inputs), subscripts.replace("->", "→"))
    return Linear("einsum", functools.partial(np.einsum, subscripts), rule, notation=notation)


def reshaped(x: Term, shape: Shape) -> Term:
    """Return x in this shape, with a reshape written only where one is needed."""
    if x.op_name == "reshape" and not x.name:
        x = x.operands[0]
    if isinstance(x.op, Reduction) and x.op.name == "sum" and not x.name:
        without_keepdims = reduced("sum", x.operands[0], x.op.axes, keeps=False)
        x = without_keepdims if shape_of(without_keepdims) == shape else x
    if shape_of(x) == shape:
        return x
    notation = "flatten({0})" if shape else "{0}"
    return Linear(
        "reshape",
        lambda x: np.reshape(x, shape),
        lambda _, delta, x: reshaped(delta, shape_of(x)),
        notation=_call("reshape", 1, "×".join(map(str, shape))) if shape[1:] else notation,
    ).on(x)


def permuted(x: Term, order: Axes) -> Term:
    """Return x with its axes in this order, written as a transpose where it is one."""
    every = tuple(range(len(order)))
    if order == every:
        return x
    if order == (*every[:-2], *every[:-3:-1]):
        return transposed(x)
    return Linear(
        "permute",
        lambda x: np.transpose(x, order),
        lambda _, delta, x: permuted(delta, tuple(np.argsort(order).tolist())),
        notation=_call("permute", 1, *map(str, order)),
    ).on(x)


# Reductions


def _along(name: str, rank: int, axes: Axes, keeps: bool, *settings: str) -> str:
    """Build a reduction's notation: sum(x), rowsum(X), colsum(X), or else with NumPy's keywords."""
    if len(axes) == rank:
        return _call(name, 1, *settings)
    if axes == (rank - 1,) and (keeps or rank == 2):
        return _call("row" + name, 1, *settings)
    if axes == (0,) and rank == 2:
        return _call("col" + name, 1, *settings)
    return _call(name, 1, _axis_keyword(axes), *["keepdims"] * keeps, *settings)


def _axis_keyword(axes: Axes) -> str:
    return f"axis={axes[0] if len(axes) == 1 else axes}"


def _unless_last(axes: Axes, x: Term) -> list[str]:
    """Return the keyword that names these axes, or none for just the last axis of x."""
    return [] if axes == (len(shape_of(x)) - 1,) else [_axis_keyword(axes)]


def reduced(
    name: str, x: Term, axes: Axes | None = None, keeps: bool = True, **options: int
) -> Term:
    """Apply the reduction of this name, such as "sum", along `axes` or else all the axes of x.

    `keeps` is NumPy's `keepdims`, except that reducing every axis always gives a single number.
    """
    rank = len(shape_of(x))
    axes = tuple(range(rank)) if axes is None else axes
    compute, rule = _REDUCTIONS[name]
    count = float(math.prod(shape_of(x)[i] for i in axes) - options.get("ddof", 0))
    notation = _along(name, rank, axes, keeps, *(f"{key}={n}" for key, n in options.items()))
    op = Reduction(
        name,
        functools.partial(compute, axis=axes, keepdims=keeps and len(axes) < rank, **options),
        lambda y, x: rule(y, x, count, axes),
        notation="‖{0}‖" if notation == "norm({0})" else notation,
    )
    op.axes = axes
    return op.on(x)


def _deviation(x: Term, axes: Axes) -> Term:
    return _minus(x, reduced("mean", x, axes))


def _where_equal(y: Term, x: Term, *_: object) -> Term:
    return indicator(written(symbols.equal, x, y))


def _norm(x: np.ndarray, **along: Any) -> Any:
    return np.sqrt(np.sum(x * x, **along))


# Each reduction's function, and its rule for ∂y/∂x. n entries of x go into each entry of y.
_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sum": (np.sum, lambda y, x, n, axes: ones(shape_of(x))),
    "mean": (np.mean, lambda y, x, n, axes: times(ones(shape_of(x)), over=n)),
    "var": (np.var, lambda y, x, n, axes: times(2.0, _deviation(x, axes), over=n)),
    "std": (np.std, lambda y, x, n, axes: times(_deviation(x, axes), over=times(n, y))),
    "max": (np.max, _where_equal),
    "min": (np.min, _where_equal),
    "prod": (np.prod, lambda y, x, n, axes: times(y, over=x)),
    "norm": (_norm, lambda y, x, n, axes: times(x, over=y)),
    "logsumexp": (np.logaddexp.reduce, lambda y, x, n, axes: softmax(x, axes)),
}
half_square = Reduction(
    "half_square", lambda x: np.sum(x * x) / 2, lambda y, x: x, notation="½‖{0}‖²"
)
INDICATOR = Notation("indicator", "𝟙[{0}]")


def indicator(condition: Term) -> Term:
    """Return the term 𝟙[condition], which is 1 where the condition holds and 0 elsewhere."""
    return INDICATOR.of(1.0 * np.asarray(condition.number), condition)


def summed(x: Term, axes: Axes | None, shape: Shape) -> Term:
    """Sum x along these axes, giving a result of this shape.

    sum(a ⊙ b) of vectors is written a·b.
    """

    def total(x: Term) -> Term:
        shapes = set(map(shape_of, x.operands))
        is_dot = x.shows(ops.mul) and not shape and shapes == {(np.size(x.number),)}
        if is_dot:
            return product(*x.operands)
        return reshaped(reduced("sum", x, axes, len(shape) == len(shape_of(x))), shape)

    return with_numbers_outside(total, x) if shape_of(x) else x


def summed_to(shape: Shape, x: Term) -> Term:
    """Sum the gradient x down to the `shape` of an operand that was broadcast."""
    padded = (1,) * (len(shape_of(x)) - len(shape)) + shape
    axes = tuple(
        i for i, size in enumerate(shape_of(x)) if size != padded[i] or i < len(padded) - len(shape)
    )
    return summed(x, axes, shape) if axes else x


def standardized(x: Term, axes: Axes, eps: float) -> Term:
    """Return the term for (x − mean)/√(var + ε), with the mean and variance along these axes."""

    def compute(x: np.ndarray) -> Any:
        return (x - x.mean(axes, keepdims=True)) / ops.sqrt(x.var(axes, keepdims=True) + eps)

    def rule(y: Term, x: Term, v: Term) -> Term:
        spread = written(ops.sqrt, written(ops.add, reduced("var", x, axes), Term(eps)))
        along_y = times(y, reduced("mean", times(y, v), axes))
        return times(_minus(_deviation(v, axes), along_y), over=spread)

    notation = _call("standardize", 1, *_unless_last(axes, x), *[f"ε={eps:g}"] * (eps != 1e-5))
    return Symmetric("standardize", compute, rule, notation=notation).on(x)


# Softmax and the losses


def softmax(scores: Term, axes: Axes) -> Term:
    """Return the softmax of the scores along `axes`."""

    def compute(s: np.ndarray) -> Any:
        powers = ops.exp(s if s.dtype == object else s - s.max(axis=axes, keepdims=True))
        return powers / powers.sum(axis=axes, keepdims=True)

    def rule(p: Term, _: Term, v: Term) -> Term:
        kept = _kept(shape_of(p), axes) if len(axes) < len(shape_of(p)) else ()
        return times(p, _minus(v, summed(times(p, v), axes, kept)))

    notation = _call("softmax", 1, *_unless_last(axes, scores))
    return Symmetric("softmax", compute, rule, notation=notation).on(scores)


def _cross_entropy(s: np.ndarray, y: np.ndarray) -> Any:
    logs = s - np.logaddexp.reduce(s, axis=-1, keepdims=True)
    return -np.mean(np.sum(y * np.where(y != 0, logs, 0.0), axis=-1))


cross_entropy = Reduction(
    "cross-entropy",
    _cross_entropy,
    lambda loss, s, y: times(
        _minus(softmax(s, (s.number.ndim - 1,)), y), over=s.number[..., 0].size
    ),
)
binary_cross_entropy = Reduction(
    "binary-cross-entropy",
    lambda s, y: np.sum(np.logaddexp(0, s) - y * s),
    lambda loss, s, y: _minus(written(ops.sigmoid, s), y),
)


# Sliding and running sums


# A mode is added to an op's name unless it is NumPy's default.
correlate: Linear = Linear(
    "correlate",
    np.correlate,
    lambda i, delta, x, k: correlate.on(x, delta) if i else convolve.on(delta, k),
)
convolve: Linear = Linear(
    "convolve", np.convolve, lambda i, delta, *xs: correlate.on(delta, xs[1 - i])
)
_correlate_full: Linear = Linear(
    "correlate-full",
    functools.partial(np.correlate, mode="full"),
    lambda i, delta, x, k: _flip.on(correlate.on(delta, x)) if i else _convolve_valid.on(delta, k),
)
_convolve_valid: Linear = Linear(
    "convolve-valid",
    functools.partial(np.convolve, mode="valid"),
    lambda i, delta, x, k: _flip.on(correlate.on(x, delta)) if i else _correlate_full.on(delta, k),
)
_flip: Linear = Linear("flip", np.flip)
_cumsum: Linear = Linear(
    "cumsum", np.cumsum, lambda _, delta, x: _flip.on(_cumsum.on(_flip.on(delta)))
)


def _windows(
    shape: Shape, size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> np.ndarray:
    """Return the flat index in an image of each entry of each window, with −1 in the padding."""
    margins = [(0, 0)] * (len(shape) - 2) + list(zip(padding, padding))
    places = np.pad(flat_indices(shape), margins, constant_values=-1)
    windows: np.ndarray = sliding_window_view(places, tuple(size), (-2, -1))
    return windows[..., :: stride[0], :: stride[1], :, :]


def added_at(places: np.ndarray, shape: Shape, numbers: Any) -> np.ndarray:
    """Add each number at its flat index into zeros of this shape. An index of −1 is ignored."""
    sums = np.zeros(math.prod(shape) + 1, np.result_type(np.asarray(numbers)))
    np.add.at(sums, places, numbers)
    return sums[:-1].reshape(shape)


def _setting(name: str, pair: Sequence[int], usual: Sequence[int]) -> list[str]:
    """Return ["name=value"] for a pair such as a stride, or [] if it equals the `usual` pair."""
    return (
        []
        if tuple(pair) == tuple(usual)
        else [f"{name}={pair[0] if pair[0] == pair[1] else tuple(pair)}"]
    )


def convolution(x: Term, K: Term, stride: Sequence[int], padding: Sequence[int]) -> Term:
    """Return the term for `nn.conv2d` of the image x with the kernels K.

    The kernels' gradient is a correlation, and the image's gradient is a full convolution.
    """
    shape, places = shape_of(x), _windows(shape_of(x), shape_of(K)[-2:], stride, padding)
    settings = _setting("stride", stride, (1, 1)) + _setting("padding", padding, (0, 0))
    # The axes of the windows, the kernels and the output, for einsum.
    n = "n" * (len(shape) == 4)
    patch, kernel, out = (
        ("ijab", "ab", "ij") if len(shape) == 2 else (f"{n}cijab", "fcab", f"{n}fij")
    )

    def forward(image: np.ndarray, K: np.ndarray) -> Any:
        return np.einsum(f"{patch},{kernel}->{out}", np.append(image, 0)[places], K)

    def to_kernels(image: np.ndarray, delta: np.ndarray) -> Any:
        return np.einsum(f"{patch},{out}->{kernel}", np.append(image, 0)[places], delta)

    def to_image(delta: np.ndarray, K: np.ndarray) -> Any:
        return added_at(places, shape, np.einsum(f"{out},{kernel}->{patch}", delta, K))

    def rule(i: int, delta: Term, x: Term, K: Term) -> Term:
        if i:
            return row("correlate", to_kernels).on(x, delta)
        return row("full-convolve", to_image).on(delta, K)

    def row(name: str, *functions: Callable[..., Any]) -> Linear:
        return Linear(name, *functions, notation=_call(name, 2, *settings))

    return row("conv2d", forward, rule).on(x, K)


def gather(places: np.ndarray, shape: Shape, into: str, **spelling: str) -> Linear:
    """Build the op that takes the entries at these flat indices from an array of this shape.

    Its adjoint adds the gradient back at the same indices, and is written "δ into …" with `into`.
    """
    put = Linear("scatter", functools.partial(added_at, places, shape), postfix=f" into {into}")
    return Linear(
        "gather", lambda x: np.ravel(x)[places], lambda _, delta, x: put.on(delta), **spelling
    )


def flat_indices(shape: Shape) -> np.ndarray:
    """Return an array of this shape in which each entry is its own index, counting row by row."""
    return np.arange(math.prod(shape)).reshape(shape)


class _Pool(Linear):
    """Max pooling, as a gather of each window's largest entry.

    Tangents are taken at the same places.
    """

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        return Linear("gather", self.compute, postfix=" at the maxima").on(tangent)


def max_pool(x: Term, size: Sequence[int], stride: Sequence[int]) -> Term:
    """Return the term for `nn.max_pool2d` of x."""
    windows = _windows(shape_of(x), size, stride, (0, 0))
    windows = windows.reshape(*windows.shape[:-2], -1)
    winners = np.take_along_axis(windows, x.number.ravel()[windows].argmax(-1, keepdims=True), -1)
    taken = gather(winners[..., 0], shape_of(x), "the maxima")
    settings = _setting("size", size, ()) + _setting("stride", stride, size)
    pool = _Pool("maxpool", taken.compute, taken.rule, notation=_call("maxpool", 1, *settings))
    return pool.on(x)


# Joining


def part(x: Term, index: tuple[Any, ...], start: int = 0) -> Term:
    """Return the term for x[index], of integers and slices.

    Indices are printed counting from `start`.
    """
    shape, text = shape_of(x), index_text(index, start)
    is_row = len(shape) == 2 and len(index) == 1 and isinstance(index[0], int)
    places = flat_indices(shape)[index]
    return gather(places, shape, f"row {text[1:-1]}" if is_row else text, postfix=text).on(x)


def joined(parts: Sequence[Term], axis: int, start: int = 0) -> Term:
    """Concatenate terms along an axis. Each part's gradient is its own slice of δ."""
    ends = np.cumsum([0, *(shape_of(x)[axis] for x in parts)]).tolist()

    def rule(i: int, delta: Term, *_: Term) -> Term:
        before = (slice(0, size) for size in shape_of(delta)[:axis])
        return part(delta, (*before, slice(ends[i], ends[i + 1])), start)

    notation = _call("concat", len(parts), *[f"axis={axis}"] * bool(axis))
    concat = Joining("concat", lambda *xs: np.concatenate(xs, axis), rule, notation=notation)
    return concat.on(*parts)


def stacked(parts: Sequence[Term], start: int = 0) -> Term:
    """Return the term that stacks numbers into a vector, or vectors into the rows of a matrix.

    Part i's gradient is δ[i], with the index printed counting from `start`.
    """
    return Joining(
        "stack", lambda *xs: np.array(xs), lambda i, delta, *_: part(delta, (i,), start)
    ).on(*parts)


# How to read a recorded block. A reading yields each term that the block might stand for, and the
# caller takes the first that gives the block's numbers. So a block with a keyword that no reading
# knows gets no formula, and never a wrong one.

Reading = Callable[..., Iterator[Term]]  # from the block's `detail` and its operands


def _every_reduction(name: str) -> Reading:
    """Return a function that yields the terms that a recorded reduction `name` might be.

    It tries each setting that the block does not record, such as keepdims and ddof.
    """

    def read(axis: Any, x: Term, *_: Term) -> Iterator[Term]:
        rank = len(shape_of(x))
        tried = [None, *range(rank)] if name == "norm" else [axis]
        options: list[Any] = [{}, {"ddof": 1}] if name in ("var", "std") else [{}]
        for axes, keeps, more in itertools.product(tried, (False, True), options):
            along = None if axes is None else tuple(sorted(np.ravel(axes).tolist()))
            yield (term := reduced(name, x, along, keeps, **more))
            if not shape_of(term):
                yield reshaped(term, (1,) * rank)

    return read


def _with_bias(detail: Any, x: Term, K: Term, *bias: Term) -> Iterator[Term]:
    """Yield the term for a recorded conv2d: the convolution of x with K, plus any bias.

    `detail` is (stride, padding).
    """
    maps = convolution(x, K, *detail)
    for b in bias:
        is_one_a_map = len(shape_of(maps)) > 2 and np.size(b.number) > 1
        maps = written(ops.add, maps, reshaped(b, (len(K.number), 1, 1)) if is_one_a_map else b)
    yield maps


def _by_subscripts(detail: str | None, *xs: Term) -> Iterator[Term]:
    """Yield the term for a recorded einsum, if the subscripts in `detail` spell out its output."""
    inputs, arrow, output = str(detail).split(";")[0].replace(" ", "").partition("->")
    if arrow:
        yield einsum(inputs.split(","), output).on(*xs)


def _rows(*rows: ArrayOp, count: int = 2) -> Reading:
    """Return a function that yields each op in `rows` on a block's first `count` operands."""
    return lambda _, *xs: (row.on(*xs[:count]) for row in rows)


RECORDED: dict[str, Reading] = {
    **{name: _every_reduction(name) for name in _REDUCTIONS},
    "add.reduce": _every_reduction("sum"),
    "maximum.reduce": _every_reduction("max"),
    "matmul": lambda _, a, b: iter([product(a, b)]),
    "einsum": _by_subscripts,
    "outer": _rows(outer),
    "diag": _rows(diag, count=1),
    "trace": _rows(trace, count=1),
    "cumsum": _rows(_cumsum, count=1),
    "correlate": _rows(correlate, _correlate_full),
    "convolve": _rows(convolve, _convolve_valid),
    "softmax": lambda axis, x: iter([softmax(x, tuple(np.ravel(axis).tolist()))]),
    "standardize": lambda detail, x: iter([standardized(x, *detail)]),
    "conv2d": _with_bias,
    "max_pool2d": lambda detail, x: iter([max_pool(x, *detail)]),
}
