"""Each NumPy function, with each keyword that this NumPy has, does what it does on floats.

Or else it is refused, and `REFUSED` says so. A keyword that is new to this file is tried as True.
"""

import inspect
import operator
import warnings

import numpy as np
import pytest

import microgrid as mg
from microgrid.arrays.dispatch import FUNCTIONS

DRAWS = np.random.default_rng(0)
SMOOTH = DRAWS.uniform(0.2, 0.5, (3, 3)) + 0.45 * np.eye(3)
TIES = np.array([[2.0, 2, 2], [0, -1, 0], [0, 3, -1]])
NAN = np.array([[0.3, np.nan, 0.1], [np.nan, 0.2, np.nan], [0.9, 0.4, 0.5]])
POINTS = {
    "smooth": SMOOTH,
    "ties and zeros": TIES,
    "NaN": NAN,
    "infinite": TIES + np.diag([np.inf, 0, -np.inf]),
}
DIRECTION = DRAWS.normal(size=(3, 3))
MASK = np.array([[True, False, True], [True, True, False], [True, True, True]])
OUT = object()  # stands for an array of the result's shape

KEYWORDS = {
    "axis": [0, -1, None, (0, 1)],
    "dtype": [float, "float64", np.float32, int],
    "out": [OUT],
    "initial": [0.6],
    "where": [MASK, MASK[0]],
    "mean": [np.full((1, 1), 0.5)],
    "ord": [0, 1, 2, 3, -1, np.inf, -np.inf, "fro", "nuc"],
    "method": ["lower", "nearest", "midpoint"],
    "kind": ["stable"],
    "order": ["F"],
    "side": ["right"],
    "mode": ["same", "full", "edge", "wrap"],
    "casting": ["unsafe"],
    "weights": [np.arange(1.0, 10).reshape(3, 3)],
    **{name: [[1, 2, 3]] for name in ("fweights", "aweights")},
    **{name: [1, 2] for name in ("ddof", "correction", "k", "offset", "n", "decimals")},
    **{name: [0.35] for name in ("nan", "posinf", "neginf", "atol", "rtol", "dx")},
    **{name: [False] for name in ("rowvar", "copy", "equal_nan", "sorted")},
}

ON_ONE = """sum prod mean max amax min amin var std sort argsort argmax argmin median ptp average
    cumsum cumprod diff gradient trapezoid trace diag diagonal tril triu flip round copy sinc
    nan_to_num nansum nanprod nanmean nanmax nanmin nanvar nanstd nanmedian nanargmax nancumsum
    unique unique_values any all count_nonzero nonzero argwhere lexsort real isreal isposinf
    zeros_like ones_like ravel transpose concatenate stack cov corrcoef minmax cumulative_sum
    linalg.norm linalg.vector_norm linalg.inv linalg.det linalg.cholesky"""
ON_TWO = """dot inner outer vdot kron cross tensordot isclose allclose array_equal isin append
    union1d intersect1d setdiff1d linalg.solve"""
ON_VECTORS = "convolve correlate polyval"
ARGUMENTS = {
    **dict.fromkeys(ON_ONE.split(), lambda a: [a]),
    **dict.fromkeys(ON_TWO.split(), lambda a: [a, a.T]),
    **dict.fromkeys(ON_VECTORS.split(), lambda a: [a[0], a[1]]),
    **dict.fromkeys(["partition", "argpartition", "pad", "roll", "top_k"], lambda a: [a, 1]),
    **dict.fromkeys(["quantile", "percentile"], lambda a: [a, 0.3]),
    **dict.fromkeys(["nanquantile", "nanpercentile"], lambda a: [a, [0.3, 1]]),
    "linalg.slogdet": lambda a: [np.nan_to_num(a, posinf=9, neginf=9)],  # else its sign is luck
    "clip": lambda a: [a, 0.25, a[2, 2]],
    "where": lambda a: [a, a.T, 2],
    "searchsorted": lambda a: [np.sort(a[0]), a],
    "digitize": lambda a: [a, [0, 0.35, 2]],
}
UFUNCS = sorted({x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc)})

# Besides another dtype, what may be refused even on smooth numbers: a keyword, or any call ("*").
REFUSED = {
    **dict.fromkeys(["frexp", "modf", "divmod", "nextafter", "spacing"], "*"),
    **dict.fromkeys(["signbit", "logical_xor"], "at"),
    **dict.fromkeys(["nanmean", "nanvar", "nanstd"], "where"),
    **dict.fromkeys(["unique", "arctan2", "power"], "axis"),
    "median": "keepdims",
    "nanmedian": "axis keepdims",
    **dict.fromkeys(["concatenate", "stack"], "dtype"),
    "average": "returned",
    "cov": "fweights aweights",
    "linalg.cholesky": "upper",
    "linalg.norm": "ord",
}
REFUSALS = TypeError, AttributeError, mg.DomainError, ZeroDivisionError, np.linalg.LinAlgError


def with_keywords(call, names):
    """The call as it is, and with each keyword in turn. Most matter only along an axis."""
    yield call, {}
    for name in names:
        for setting in KEYWORDS.get(name, [True]):
            yield call, {name: setting}
            if "axis" in names and name != "axis":
                yield call, {name: setting, "axis": 1}
    if "initial" in names:
        yield call, {"initial": 0.6, "where": MASK, "axis": 0, "keepdims": True}
    if "where" in names:
        yield call, {"where": MASK, "out": OUT}


def calls_of_function(name):
    function, arguments = operator.attrgetter(name)(np), ARGUMENTS[name]
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # a C function of an older NumPy
        names = []
    required, optional = names[: len(arguments(SMOOTH))], names[len(arguments(SMOOTH)) :]
    optional = [x for x in optional if x != "kwargs"]
    yield from with_keywords(lambda a, **k: function(*arguments(a), **k), optional)
    yield lambda a: function(**dict(zip(required, arguments(a)))), {}
    if hasattr(np.ndarray, name):
        yield from with_keywords(lambda a, **k: as_method(name, *arguments(a), **k), optional)
    if "keepdims" in optional:
        before = list(inspect.signature(function).parameters.values())[len(required) :]
        defaults = [x.default for x in before[: optional.index("keepdims")]]
        yield lambda a, keepdims: function(*arguments(a), *defaults, keepdims), {"keepdims": True}


def as_method(name, a, *arguments, **keywords):
    result = getattr(a, name)(*arguments, **keywords)
    return a if result is None else result


def calls_of_ufunc(name):
    ufunc = getattr(np, name)

    def call(a, **keywords):
        result = ufunc(*[a, a.T][: ufunc.nin], **keywords)
        is_set = True if "out" in keywords else keywords.get("where", True)
        return np.where(is_set, result, 0) if "where" in keywords else result

    def scatter(a, at):
        ufunc.at(a, at, *[a[2]][: ufunc.nin - 1])
        return a

    yield from with_keywords(call, ["out", "where", "dtype", "casting", "order", "subok"])
    yield scatter, {"at": [0, 0]}
    if ufunc.nin == 2:
        yield from with_keywords(ufunc.reduce, ["axis", "out", "keepdims", "initial", "dtype"])
        yield from with_keywords(ufunc.accumulate, ["axis", "out"])
        yield from with_keywords(lambda a, **k: ufunc.outer(a[0], a[1], **k), ["out"])
        yield lambda a: ufunc.reduceat(a, [0, 2]), {}


def results(call, keywords, a):
    """All the numbers that a call gives, as a list of arrays."""
    a = a.copy()
    if keywords.get("out") is OUT:
        like = call(a.copy(), **{key: x for key, x in keywords.items() if key != "out"})
        out = np.full(np.shape(like), 7, np.asarray(like).dtype)
        out = mg.array(out) if out.dtype == object else out
        call(a, **keywords | {"out": out})
        return [out]
    result = call(a, **keywords)
    return list(result) if isinstance(result, tuple) else [result]


def refusals(calls):
    """Compare each call with floats, and give the keywords of those refused on smooth numbers."""
    for call, keywords in calls:
        for kind, point in POINTS.items():
            try:
                expected = results(call, keywords, point)
            except Exception:  # NumPy does not take this call
                continue
            try:
                found = results(call, keywords, a := mg.array(point))
            except REFUSALS:
                if kind == "smooth" and all(np.isfinite(x).all() for x in expected):
                    yield keywords
                continue
            assert len(found) == len(expected)
            for i, (x, wanted) in enumerate(zip(found, expected)):
                note = f"{keywords} on {kind} numbers"
                assert np.shape(x) == np.shape(wanted), note
                np.testing.assert_allclose(mg.array(x).data, wanted * 1.0, 1e-9, 1e-12, True, note)
                if kind == "smooth" and np.isfinite(wanted).all():
                    steps = (point + h * DIRECTION for h in (1e-7, -1e-7))
                    above, below = (results(call, keywords, moved)[i] * 1.0 for moved in steps)
                    mix = np.arange(1.0, np.size(x) + 1).reshape(np.shape(x))
                    a.grad = 0
                    np.sum(mg.array(x) * mix).backward()
                    slope = np.sum((above - below) * mix) / 2e-7
                    assert np.sum(a.grad * DIRECTION) == pytest.approx(slope, 1e-4, 1e-5), note


def exists(name):
    return hasattr(np.linalg if "." in name else np, name.rpartition(".")[2])


@pytest.mark.parametrize("name", [*filter(exists, ARGUMENTS), *UFUNCS])
def test_a_call_does_what_it_does_on_floats_or_is_refused(name):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        refused = list(
            refusals(calls_of_ufunc(name) if name in UFUNCS else calls_of_function(name))
        )
    allowed = set(REFUSED.get(name, "").split())
    refused = [x for x in refused if x.get("dtype") not in (np.float32, int)]
    assert allowed == {"*"} or not [x for x in refused if allowed.isdisjoint(x)]


def test_each_function_with_an_op_of_its_own_is_walked():
    assert set(FUNCTIONS) <= {operator.attrgetter(x)(np) for x in filter(exists, ARGUMENTS)}
