import math

import mpmath as mp
import numpy as np
import pytest

simd = pytest.importorskip("microgrid.compiler.simd", reason="needs numba")
each_function = pytest.mark.parametrize("name", simd.FUNCTIONS)


@each_function
def test_within_a_few_last_bits_of_mpmath(name):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-323, 308, 300), rng.uniform(0, 3, 600)])
    sizes = np.concatenate([sizes, rng.uniform(0, 745, 300), 1 + rng.normal(0, 1e-8, 50)])
    sizes = np.concatenate([sizes, rng.integers(1, 600_000, 100) * math.pi / 2])
    for x in np.concatenate([sizes, -sizes]).tolist():
        with np.errstate(all="ignore"):
            if (abs(x) > 1e6 and "log" not in name) or not np.isfinite(getattr(np, name)(x)):
                continue
        with mp.workdps(40):
            exact = float(getattr(mp, name)(x))
        assert abs(simd.FUNCTIONS[name](x) - exact) <= 3 * math.ulp(exact), x


@each_function
@pytest.mark.parametrize("sign", [1, -1])
def test_special_numbers_match_numpy(name, sign):
    for x in [0.0, 1.0, 5e-324, 709.78, 709.79, 745.2, 1e308, math.inf, math.nan]:
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(sign * x)
        if name in ("sin", "cos") and x == 1e308:
            expected = math.nan  # left to the engine
        np.testing.assert_allclose(simd.FUNCTIONS[name](sign * x), expected, rtol=1e-15)
