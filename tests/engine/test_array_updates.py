"""Copies, `.data` and optimizers lose no update. The oracle is an array of floats."""

import copy
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid.arrays import floats


@pytest.mark.parametrize("duplicate", [mg.Array.copy, np.copy, copy.copy])
def test_a_copy_has_its_own_numbers_and_passes_gradients_back(duplicate):
    W = mg.array([[1, 2], [3, 4]])
    best = duplicate(W)
    W.data -= 1
    best.data[0, 0] = 9
    assert (W.data.tolist(), best.data.tolist()) == ([[0, 1], [2, 3]], [[9, 2], [3, 4]])
    (3 * best).sum().backward()
    assert W.grad.tolist() == [[3, 3], [3, 3]]


def test_a_copy_leaves_no_trace_in_a_rule():
    W, x = mg.variables(W=[[1, 2], [3, 4]], x=[1, -1])
    assert mg.explain((W.copy() @ x).sum()).text == mg.explain((W @ x).sum()).text


@pytest.mark.parametrize("write", ["d -= 1", "d[0] -= 1", "d[:] = d - 1", "row -= 1"])
def test_a_write_that_would_undo_another_is_refused(write):
    W = mg.array([[1, 2], [3, 4]])
    held = {"d": W.data, "row": W.data[0]}
    W.data -= 1
    with pytest.raises(ValueError, match=r"Read \.data again"):
        exec(write, held)
    assert W.data.tolist() == [[0, 1], [2, 3]]


def test_writes_to_different_entries_both_count():
    W = mg.array([1, 2])
    first, second = W.data, W.data
    first[0] += 10
    second[1] += 10
    assert W.data.tolist() == [11, 12]


EDITS = [
    "W.data[i] += 1",
    "W.data[i][1] = 7",
    "W.T.data[0, i] -= 2",
    "W.data *= 2",
    "W[i, 0].data += 3",
    "W[i, 1] = 4",
    "W.flat[i] = mg.Value(5)",
    "W[0, 0] = W[1, 1]",
    "W.grad[i] += 1",
    "W[i, 0].grad = 6",
    "W.sum().backward()",
    "mg.optim.SGD([W], 0.5).step()",
    "mg.optim.SGD([W], 0.5).zero_grad()",
]


@given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(0, 1)), max_size=12))
def test_data_and_grad_are_those_of_the_values_after_any_edits(edits):
    W = mg.array([[1, 2], [3, 4]])
    for edit, i in edits:
        before = W.data
        numbers = before.tolist()
        exec(edit, {"W": W, "i": i, "mg": mg})
        assert before.tolist() == numbers
        assert W.data.ravel().tolist() == [x.data for x in W.flat]
        assert W.grad.ravel().tolist() == [x.grad for x in W.flat]


def test_a_loop_over_the_entries_visits_each_value_a_few_times(monkeypatch):
    W, visits, read = mg.array(np.ones(200)), [], floats._numbers
    W.grad = 0.25

    def counted(nodes, field):
        visits.append(len(nodes))
        return read(nodes, field)

    monkeypatch.setattr(floats, "_numbers", counted)
    for i in range(200):
        W.data[i] -= W.grad[i]
    assert [x.data for x in W] == [0.75] * 200
    assert 200 <= sum(visits) <= 3 * 200


@pytest.mark.parametrize(
    "edit", [lambda W: operator.setitem(W, (0, 1), 5.0), lambda W: operator.isub(W, 1)]
)
def test_an_optimizer_refuses_an_array_whose_values_were_replaced(edit):
    W = mg.array([[1, 2]])
    optimizer = mg.optim.SGD([W], lr=0.5)
    edit(W)
    with pytest.raises(ValueError, match=r"W\.data\[0, 1\] = 5"):
        optimizer.step()
    with pytest.raises(ValueError, match=r"W\.data\[0, 1\] = 5"):
        mg.nn.train(lambda x: (W * x).sum(), [1.0], optimizer=optimizer, epochs=1)
