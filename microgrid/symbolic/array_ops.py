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
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid import ops
from microgrid.symbolic import symbols
from microgrid.symbolic.arrays import Notation, Shape, ones
from microgrid.symbolic.factors import times, with_numbers_outside
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.text import index_text

Axes = tuple[int, ...]


class ArrayOp(Notation):
    """An op on arrays, with its notation, a function for its value, and a rule for its derivative.

    Each kind of row has two methods, in which `y` stands for the output and `xs` are the operands.
    `vjp(y, xs, i, δ)` is operand i's share of the output's gradient δ, and `jvp(y, xs, i, tangent)`
    is what operand i's tangent adds to the output's. An op that appears only in the rules of others
    needs no rule of its own.

    A notation that starts with its operand is a mark or words after it: "{0}ᵀ", "{0} into row 1".
    """

    vjp: Callable[..., Term]
    jvp: Callable[..., Term]

    def __init__(
        self,
        name: str,
        compute: Callable[..., Any],
        rule: Callable[..., Any] = NotImplemented,
        notation: str = "",
    ) -> None:
        super().__init__(name, notation)
        self.compute = compute
        self.rule = rule

    def on(self, *xs: Term) -> Term:
        """Apply the op to these terms, and compute the result's number."""
        return self.of(self.compute(*(x.number for x in xs)), *xs)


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
        return times(self._local(y, xs, i), self._spread(delta, xs[0]))

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        return summed(times(self._local(y, xs, i), tangent), self.axes, y.shape)

    def _local(self, y: Term, xs: Sequence[Term], i: int) -> Term:
        if i:
            raise NotImplementedError
        return times(self.rule(self._spread(y, xs[0]), *xs))

    def _spread(self, v: Term, x: Term) -> Term:
        """Write v, which has the output's shape, so that it broadcasts over the operand x."""
        kept = np.shape(np.sum(x.number, self.axes, keepdims=True))
        if (1,) * (x.ndim - v.ndim) + v.shape == kept:
            return v
        if x.ndim == 2:  # a vector is a column
            return with_numbers_outside(lambda v: outer.on(v, ones(x.shape[1:])), v)
        return reshaped(v, kept)


class Symmetric(ArrayOp):
    """An op whose Jacobian is symmetric, such as softmax. `rule(y, x, v)` is the Jacobian × v."""

    def vjp(self, y: Term, xs: Sequence[Term], i: int, delta: Term) -> Term:
        return with_numbers_outside(functools.partial(self.rule, y, *xs), delta)

    jvp = vjp


def _call(name: str, count: int, *settings: object) -> str:
    """Build the notation of a call with `count` operands, such as "sum({0}, axis=1)".

    Settings that are "" are left out.
    """
    arguments = [*(f"{{{i}}}" for i in range(count)), *map(str, settings)]
    return f"{name}({', '.join(filter(None, arguments))})"


def _keyword(name: str, value: tuple[float, ...], usual: object = None) -> str:
    """Write a setting, such as axis=1 or stride=(2, 1). Return "" if it is the `usual` one."""
    return "" if value == usual else f"{name}={value[0] if len(set(value)) == 1 else value}"


def _minus(a: Term, b: Term) -> Term:
    return written(ops.sub, a, b)


# Products and rearrangements


def transposed(x: Term) -> Term:
    """Swap the last two axes of x, simplifying (Aᵀ)ᵀ to A and (AB)ᵀ to BᵀAᵀ."""
    if x.shows(transpose):
        return x.operands[0]
    if x.shows(outer):
        return outer.on(*reversed(x.operands))
    if x.shows(matmul) and all(v.ndim == 2 for v in x.operands):
        return product(*map(transposed, reversed(x.operands)))
    return transpose.on(x)


def product(a: Term, b: Term) -> Term:
    """Return the term for a @ b. Vectors are columns, so vector @ matrix is written Bᵀa."""
    if a.ndim != 1:
        return matmul.on(a, b)
    return matmul.on(transposed(b), a) if b.ndim > 1 else inner.on(a, b)


def _through_product(i: int, delta: Term, a: Term, b: Term) -> Term:
    """Return the gradient of operand i of a @ b, given the product's gradient δ."""
    if b.ndim == 1 and a.ndim > 2:  # a stack of matrices times one vector
        share = times(reshaped(delta, (*delta.shape, 1)), a if i else b)
    elif i:
        share = product(transposed(a), delta)
    else:
        share = product(delta, transposed(b)) if b.ndim > 1 else outer.on(delta, b)
    return summed_to(b.shape if i else a.shape, share)


transpose = Linear("transpose", np.matrix_transpose, lambda _, delta, x: transposed(delta), "{0}ᵀ")
as_row = Linear("as_row", np.atleast_2d, lambda _, delta, x: reshaped(delta, x.shape), "{0}ᵀ")
matmul = Linear("matmul", np.matmul, _through_product)
inner = Linear("inner", np.dot, lambda i, delta, *xs: times(xs[1 - i], delta))
outer = Linear(
    "outer", np.outer, lambda i, delta, *xs: product(transposed(delta) if i else delta, xs[1 - i])
)
diag: Linear = Linear("diag", np.diag, lambda _, delta, x: diag.on(delta))
trace = Reduction("trace", np.trace, lambda y, x: Term(np.eye(*x.shape[:2]), "I"))


def einsum(inputs: Sequence[str], output: str) -> Linear:
    """Build `np.einsum` for these subscripts. An operand's adjoint swaps it with the output."""

    def rule(i: int, delta: Term, *xs: Term) -> Term:
        swapped = einsum([*inputs[:i], output, *inputs[i + 1 :]], inputs[i])
        return swapped.on(*xs[:i], delta, *xs[i + 1 :])

    subscripts = f"{','.join(inputs)}->{output}"
    notation = _call("einsum", len(inputs), subscripts.replace("->", "→"))
    return Linear("einsum", functools.partial(np.einsum, subscripts), rule, notation)


def reshaped(x: Term, shape: Shape) -> Term:
    """Return x in this shape, with a reshape written only where one is needed."""
    if x.op_name == "reshape" and not x.name:
        x = x.operands[0]
    if isinstance(x.op, Reduction) and x.op.name == "sum" and not x.name:
        without_keepdims = reduced("sum", x.operands[0], x.op.axes, keeps=False)
        x = without_keepdims if without_keepdims.shape == shape else x
    if x.shape == shape:
        return x
    notation = "flatten({0})" if shape else "{0}"
    return Linear(
        "reshape",
        lambda x: np.reshape(x, shape),
        lambda _, delta, x: reshaped(delta, x.shape),
        _call("reshape", 1, "×".join(map(str, shape))) if shape[1:] else notation,
    ).on(x)


def permuted(x: Term, order: Axes) -> Term:
    """Return x with its axes in this order, written as a transpose where it is one."""
    every = tuple(range(x.ndim))
    if order == every:
        return x
    if order == (*every[:-2], *every[:-3:-1]):
        return transposed(x)
    return Linear(
        "permute",
        lambda x: np.transpose(x, order),
        lambda _, delta, x: permuted(delta, tuple(np.argsort(order).tolist())),
        _call("permute", 1, *order),
    ).on(x)


# Reductions


def reduced(
    name: str, x: Term, axes: Axes | None = None, keeps: bool = True, **options: int
) -> Term:
    """Apply the reduction of this name, such as "sum", along `axes` or else all the axes of x.

    `keeps` is NumPy's `keepdims`, except that reducing every axis always gives a single number.
    It is written sum(x), rowsum(X) or colsum(X) if it can be, and else with NumPy's keywords.
    """
    rank, settings = x.ndim, [f"{key}={n}" for key, n in options.items()]
    axes = tuple(range(rank)) if axes is None else axes
    if len(axes) == rank:
        keeps, notation = False, "‖{0}‖" if name == "norm" else _call(name, 1, *settings)
    elif (rank == 2 and axes) or (keeps and axes == (rank - 1,)):
        notation = _call(("col" if axes == (0,) else "row") + name, 1, *settings)
    else:
        notation = _call(name, 1, _keyword("axis", axes), "keepdims" * keeps, *settings)
    compute, rule = _REDUCTIONS[name]
    count = math.prod(x.shape[i] for i in axes) - options.get("ddof", 0)
    op = Reduction(
        name,
        functools.partial(compute, axis=axes, keepdims=keeps, **options),
        lambda y, x: rule(y, x, count, axes),
        notation,
    )
    op.axes = axes
    return op.on(x)


def _deviation(x: Term, axes: Axes) -> Term:
    return _minus(x, reduced("mean", x, axes))


def _where_equal(y: Term, x: Term, *_: object) -> Term:
    return indicator(written(symbols.equal, x, y))


# Each reduction's function, and its rule for ∂y/∂x. n entries of x go into each entry of y.
_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sum": (np.sum, lambda y, x, n, axes: ones(x.shape)),
    "mean": (np.mean, lambda y, x, n, axes: times(ones(x.shape), over=n)),
    "var": (np.var, lambda y, x, n, axes: times(2.0, _deviation(x, axes), over=n)),
    "std": (np.std, lambda y, x, n, axes: times(_deviation(x, axes), over=times(n, y))),
    "max": (np.max, _where_equal),
    "min": (np.min, _where_equal),
    "prod": (np.prod, lambda y, x, n, axes: times(y, over=x)),
    "norm": (np.linalg.vector_norm, lambda y, x, n, axes: times(x, over=y)),
    "logsumexp": (np.logaddexp.reduce, lambda y, x, n, axes: softmax(x, axes)),
}
half_square = Reduction("half_square", lambda x: np.sum(x * x) / 2, lambda y, x: x, "½‖{0}‖²")
INDICATOR = Notation("indicator", "𝟙[{0}]")


def indicator(condition: Term) -> Term:
    """Return the term 𝟙[condition], which is 1 where the condition holds and 0 elsewhere."""
    return INDICATOR.of(condition.number, condition)


def summed(x: Term, axes: Axes | None, shape: Shape) -> Term:
    """Sum x along these axes, giving a result of this shape.

    sum(a ⊙ b) of vectors is written a·b.
    """

    def total(x: Term) -> Term:
        if x.shows(ops.mul) and not shape and {v.shape for v in x.operands} == {(x.number.size,)}:
            return product(*x.operands)
        return reshaped(reduced("sum", x, axes, len(shape) == x.ndim), shape)

    return with_numbers_outside(total, x) if x.shape else x


def summed_to(shape: Shape, x: Term) -> Term:
    """Sum the gradient x down to the `shape` of an operand that was broadcast."""
    extra = x.ndim - len(shape)
    axes = tuple(i for i, size in enumerate(x.shape) if i < extra or size != shape[i - extra])
    return summed(x, axes, shape) if axes else x


def standardized(x: Term, axes: Axes, eps: float) -> Term:
    """Return the term for (x − mean)/√(var + ε), with the mean and variance along these axes."""

    def compute(x: np.ndarray) -> Any:
        return (x - x.mean(axes, keepdims=True)) / ops.sqrt(x.var(axes, keepdims=True) + eps)

    def rule(y: Term, x: Term, v: Term) -> Term:
        spread = written(ops.sqrt, written(ops.add, reduced("var", x, axes), Term(eps)))
        along_y = times(y, reduced("mean", times(y, v), axes))
        return times(_minus(_deviation(v, axes), along_y), over=spread)

    settings = _keyword("axis", axes, (x.ndim - 1,)), _keyword("ε", (eps,), (1e-5,))
    return Symmetric("standardize", compute, rule, _call("standardize", 1, *settings)).on(x)


# Softmax and the losses


def softmax(scores: Term, axes: Axes) -> Term:
    """Return the softmax of the scores along `axes`."""

    def compute(s: np.ndarray) -> Any:
        powers = ops.exp(s if s.dtype == object else s - s.max(axes, keepdims=True))
        return powers / powers.sum(axes, keepdims=True)

    def rule(p: Term, _: Term, v: Term) -> Term:
        along_p = product(p, v) if p.ndim == 1 else reduced("sum", times(p, v), axes)
        return times(p, _minus(v, along_p))

    notation = _call("softmax", 1, _keyword("axis", axes, (scores.ndim - 1,)))
    return Symmetric("softmax", compute, rule, notation).on(scores)


def _cross_entropy(s: np.ndarray, y: np.ndarray) -> Any:
    logs = s - np.logaddexp.reduce(s, axis=-1, keepdims=True)
    return -np.mean(np.sum(y * np.where(y, logs, 0.0), axis=-1))


cross_entropy = Reduction(
    "cross-entropy",
    _cross_entropy,
    lambda loss, s, y: times(_minus(softmax(s, (s.ndim - 1,)), y), over=s.number[..., 0].size),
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


def _windows(shape: Shape, size: Shape, stride: Shape, padding: Shape) -> Any:
    """Return the flat index in an image of each entry of each window, with −1 in the padding."""
    margins = [(0, 0)] * (len(shape) - 2) + list(zip(padding, padding))
    places = np.pad(flat_indices(shape), margins, constant_values=-1)
    return sliding_window_view(places, size, (-2, -1))[..., :: stride[0], :: stride[1], :, :]


def added_at(places: np.ndarray, shape: Shape, numbers: Any) -> np.ndarray:
    """Add each number at its flat index into zeros of this shape. An index of −1 is ignored."""
    sums = np.zeros_like(numbers, shape=math.prod(shape) + 1)
    np.add.at(sums, places, numbers)
    return sums[:-1].reshape(shape)


def convolution(x: Term, K: Term, stride: Shape, padding: Shape) -> Term:
    """Return the term for `nn.conv2d` of the image x with the kernels K.

    The kernels' gradient is a correlation, and the image's gradient is a full convolution.
    """
    places = _windows(x.shape, K.shape[-2:], stride, padding)
    settings = _keyword("stride", stride, (1, 1)), _keyword("padding", padding, (0, 0))
    # The axes of the windows, the kernels and the output, for einsum.
    n = "n" * (x.ndim == 4)
    patch, kernel, out = ("ijab", "ab", "ij") if x.ndim == 2 else (n + "cijab", "fcab", n + "fij")

    def over_windows(subscripts: str) -> Callable[..., Any]:
        return lambda image, other: np.einsum(subscripts, np.append(image, 0)[places], other)

    def to_image(delta: np.ndarray, K: np.ndarray) -> Any:
        return added_at(places, x.shape, np.einsum(f"{out},{kernel}->{patch}", delta, K))

    def rule(i: int, delta: Term, x: Term, K: Term) -> Term:
        if i:
            return row("correlate", over_windows(f"{patch},{out}->{kernel}")).on(x, delta)
        return row("full-convolve", to_image).on(delta, K)

    def row(name: str, compute: Callable[..., Any], rule: Any = NotImplemented) -> Linear:
        return Linear(name, compute, rule, _call(name, 2, *settings))

    return row("conv2d", over_windows(f"{patch},{kernel}->{out}"), rule).on(x, K)


def gather(x: Term, index: tuple[Any, ...], into: str, mark: str = "") -> Linear:
    """Build the op that takes the entries at this NumPy index from an array shaped like x.

    It is written with `mark` after its operand. Its adjoint adds the gradient back at the same
    places, and is written "δ into …" with `into`.
    """
    put_back = functools.partial(added_at, flat_indices(x.shape)[index], x.shape)
    put = Linear("scatter", put_back, notation="{0} into " + into)
    return Linear("gather", itemgetter(index), lambda _, delta, x: put.on(delta), "{0}" + mark)


def flat_indices(shape: Shape) -> np.ndarray:
    """Return an array of this shape in which each entry is its own index, counting row by row."""
    return np.arange(math.prod(shape)).reshape(shape)


class _Pool(Linear):
    """Max pooling, as a gather of each window's largest entry.

    Tangents are taken at the same places.
    """

    def jvp(self, y: Term, xs: Sequence[Term], i: int, tangent: Term) -> Term:
        return Linear("gather", self.compute, notation="{0} at the maxima").on(tangent)


def max_pool(x: Term, size: Shape, stride: Shape) -> Term:
    """Return the term for `nn.max_pool2d` of x."""
    windows = _windows(x.shape, size, stride, (0, 0))
    windows = windows.reshape(*windows.shape[:-2], -1)
    winners = np.take_along_axis(windows, x.number.ravel()[windows].argmax(-1, keepdims=True), -1)
    taken = gather(x, np.unravel_index(winners[..., 0], x.shape), "the maxima")
    settings = _keyword("size", size), _keyword("stride", stride, size)
    pool = _Pool("maxpool", taken.compute, taken.rule, _call("maxpool", 1, *settings))
    return pool.on(x)


# Joining


def part(x: Term, index: tuple[Any, ...], start: int = 0) -> Term:
    """Return the term for x[index], of integers and slices.

    Indices are printed counting from `start`.
    """
    text = index_text(index, start)
    is_row = x.ndim == 2 and text[1:-1].isdigit()
    return gather(x, index, "row " + text[1:-1] if is_row else text, text).on(x)


def piece(x: Term, shapes: Sequence[Shape], i: int, axis: int, start: int) -> Term:
    """Return the term for piece i of x, if x is split along an axis into pieces of these shapes."""
    first = sum(shape[axis] for shape in shapes[:i])
    before = (slice(0, size) for size in shapes[i][:axis])
    return part(x, (*before, slice(first, first + shapes[i][axis])), start)


def joined(parts: Sequence[Term], axis: int, start: int = 0) -> Term:
    """Concatenate terms along an axis. Each part's gradient is its own slice of δ."""

    def rule(i: int, delta: Term, *_: Term) -> Term:
        return piece(delta, [x.shape for x in parts], i, axis, start)

    notation = _call("concat", len(parts), _keyword("axis", (axis,), (0,)))
    concat = Joining("concat", lambda *xs: np.concatenate(xs, axis), rule, notation)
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

Reading = Callable[..., Iterable[Term]]  # from the block's `detail` and its operands


def _every_reduction(name: str) -> Reading:
    """Return a function that yields the terms that a recorded reduction `name` might be.

    It tries each setting that the block does not record, such as keepdims and ddof.
    """

    def read(axis: Any, x: Term, *_: Term) -> Iterator[Term]:
        tried = [None, *range(x.ndim)] if name == "norm" else [axis]
        options: list[Any] = [{}, {"ddof": 1}] if name in ("var", "std") else [{}]
        for axes, keeps, more in itertools.product(tried, (False, True), options):
            along = None if axes is None else tuple(sorted(np.ravel(axes).tolist()))
            yield (term := reduced(name, x, along, keeps, **more))
            if not term.shape:
                yield reshaped(term, (1,) * x.ndim)

    return read


def _with_bias(detail: Any, x: Term, K: Term, *bias: Term) -> Iterator[Term]:
    """Yield the term for a recorded conv2d: the convolution of x with K, plus any bias.

    `detail` is (stride, padding).
    """
    maps = convolution(x, K, *detail)
    for b in bias:
        count = np.size(b.number)  # one for each kernel
        maps = written(ops.add, maps, reshaped(b, (count, 1, 1)) if count > 1 else b)
    yield maps


def _by_subscripts(detail: str | None, *xs: Term) -> Iterator[Term]:
    """Yield the term for a recorded einsum, if the subscripts in `detail` spell out its output."""
    inputs, arrow, output = str(detail).split(";")[0].replace(" ", "").partition("->")
    if arrow:
        yield einsum(inputs.split(","), output).on(*xs)


def _flattened_outer(_: Any, a: Term, b: Term, *out: Term) -> Iterator[Term]:
    """Yield the term for `np.outer`, which flattens an operand that is not a vector."""
    yield outer.on(*(reshaped(x, (np.size(x.number),)) for x in (a, b)))


def _rows(*rows: ArrayOp, count: int = 2) -> Reading:
    """Return a function that yields each op in `rows` on a block's first `count` operands."""
    return lambda _, *xs: (row.on(*xs[:count]) for row in rows)


RECORDED: dict[str, Reading] = {
    **{name: _every_reduction(name) for name in _REDUCTIONS},
    "matmul": lambda _, a, b: [product(a, b)],
    "einsum": _by_subscripts,
    "outer": _flattened_outer,
    "diag": _rows(diag, count=1),
    "trace": _rows(trace, count=1),
    "cumsum": _rows(_cumsum, count=1),
    "add.accumulate": _rows(_cumsum, count=1),  # which the method `a.cumsum()` calls
    "correlate": _rows(correlate, _correlate_full),
    "convolve": _rows(convolve, _convolve_valid),
    "softmax": lambda axis, x: [softmax(x, tuple(np.ravel(axis).tolist()))],
    "standardize": lambda detail, x: [standardized(x, *detail)],
    "conv2d": _with_bias,
    "max_pool2d": lambda detail, x: [max_pool(x, *detail)],
}
