"""NumPy idioms give what they give on floats, or are refused. None gives another number."""

from pathlib import Path

import numpy as np
import pytest

import microgrid as mg

LINES = (Path(__file__).parents[1] / "data" / "numpy_idioms.txt").read_text("utf-8").splitlines()
IDIOMS = [line for line in LINES if line and not line.startswith("#")]

DRAWS = np.random.default_rng(0)
SHAPES = {"x": 4, "y": 4, "A": (3, 4), "S": (3, 3)}
POINT = {name: DRAWS.uniform(-1, 1, shape) for name, shape in SHAPES.items()}
POINT["p"] = DRAWS.uniform(0.1, 0.9, 4)
DIRECTION = {name: DRAWS.normal(size=x.shape) for name, x in POINT.items()}
PLAIN = {"D": DRAWS.normal(size=(3, 4)), "labels": np.array([0, 3, 1]), "t": np.r_[1.0, 0, 0, 1]}


def run(idiom, point):
    names = {"np": np, "rng": np.random.default_rng(0), **PLAIN, **point}
    *statements, result = idiom.split("; ")
    with np.errstate(all="ignore"):
        exec("\n".join(statements), names)
        return eval(result, names)


def check(idiom):
    def on_floats(step):
        return run(idiom, {name: x + step * DIRECTION[name] for name, x in POINT.items()})

    value, slope = mg.jvp(lambda point: run(idiom, point), (POINT,), (DIRECTION,))
    assert np.shape(value) == np.shape(on_floats(0))
    np.testing.assert_allclose(value, on_floats(0), rtol=1e-9, atol=1e-12)
    expected = np.subtract(on_floats(1e-6), on_floats(-1e-6), dtype=float) / 2e-6
    expected *= not idiom.endswith("# a constant")
    np.testing.assert_allclose(slope, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("idiom", IDIOMS)
def test_an_idiom_has_the_value_and_slope_that_it_has_on_floats(idiom):
    if idiom.endswith("# refused"):
        with pytest.raises((TypeError, mg.DomainError)):
            check(idiom)
    else:
        check(idiom)


def test_nine_idioms_in_ten_run():
    assert len(IDIOMS) >= 250
    assert sum("#" in x for x in IDIOMS) <= len(IDIOMS) / 10
