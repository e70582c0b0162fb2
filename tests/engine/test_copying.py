"""A copy loses nothing in silence: no attribute, and under `grad` no gradient."""

import copy
import pickle

import numpy as np
import pytest

import microgrid as mg


@pytest.mark.parametrize("differentiate", [mg.grad, mg.hessian, mg.compile])
@pytest.mark.parametrize("point", [[3.0], np.array([3.0]), [mg.Value(3)]])
@pytest.mark.parametrize(
    "first",
    [
        lambda v: copy.copy(v[0]),
        lambda v: copy.deepcopy(v)[0],
        lambda v: copy.deepcopy(v[0] + 1),
        lambda v: pickle.loads(pickle.dumps(v))[0],
    ],
)
@pytest.mark.filterwarnings("ignore:this function")
def test_a_copy_of_a_differentiated_argument_is_refused(differentiate, point, first):
    with pytest.raises(TypeError, match="would drop its gradient"):
        differentiate(lambda v: first(v) ** 2)(point)


@pytest.mark.parametrize("point", [[3.0], np.array([3.0])])
def test_copies_that_keep_the_gradient_are_allowed(point):
    other = mg.Value(5)

    def f(v):
        return copy.copy(v)[0] * copy.copy(2 * v.copy()[0]) * copy.deepcopy(other).data

    assert mg.grad(f)(point) == [60]  # 10v²


def test_an_argument_can_be_copied_once_the_call_is_over():
    kept = []
    mg.grad(lambda x: kept.append(x) or x)(3.0)
    assert copy.deepcopy(kept)[0].data == 3


class Weight(mg.Value):
    __slots__ = ("unit",)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_subclass_keeps_its_slots(duplicate):
    weight = Weight(2, "w")
    weight.unit = "kg"
    twin = duplicate(weight)
    assert (type(twin), twin.data, twin.label, twin.unit) == (Weight, 2, "w", "kg")
