import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microgrid import nn

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("lr", [1, 0.1])
@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("off", "on")])
@pytest.mark.parametrize("gate", [(0, 0, 0, 1), (0, 1, 1, 1), (1, 1, 1, 0)])
def test_and_or_and_nand_converge(gate, labels, lr):
    unit, y = nn.Perceptron(2), [labels[bit] for bit in gate]
    assert unit.fit(CORNERS, y, lr=lr).converged
    assert unit.classify(CORNERS).tolist() == y
    assert [unit(x).data for x in CORNERS] == [2 * bit - 1 for bit in gate]


def test_the_first_updates_worked_by_hand():
    history = nn.Perceptron(2).fit(CORNERS, [0, 0, 0, 1])
    assert history.lines[:4].tolist() == [[0, 0, 0], [1, 1, 1], [1, 1, 0], [1, 0, -1]]
    assert [(update.epoch, update.row) for update in history.updates[:3]] == [
        (1, 3),
        (2, 0),
        (2, 1),
    ]
    assert sum(history.mistakes) == len(history.updates)


def test_xor_says_that_it_did_not_converge():
    history = nn.Perceptron(2).fit(CORNERS, [0, 1, 1, 0], epochs=50)
    assert (history.converged, history.epochs) == (False, 50)
    assert repr(history).startswith("Did not converge")


def test_two_layers_solve_xor():
    model = nn.xor_network()
    assert [model(x).data for x in CORNERS] == model.predict(CORNERS).tolist() == [-1, 1, 1, -1]
    assert nn.separating_lines(model).tolist() == [[1, 1, -0.5], [-1, -1, 1.5]]


def test_a_sign_unit_gives_minus_one_at_zero():
    model = nn.MLP(1, [1], output="sign")
    assert model([0]).data == model.predict(0) == nn.Perceptron(1).classify(0) == -1


@given(st.integers(0, 1000))
def test_updates_stay_within_novikoffs_bound(seed):
    draws = np.random.default_rng(seed)
    X, line = draws.uniform(-1, 1, (30, 3)), draws.normal(size=3)
    distance = X @ line / np.linalg.norm(line)
    X, y = X[abs(distance) > 0.2], distance[abs(distance) > 0.2] > 0
    history = nn.Perceptron(3).fit(X, y, epochs=200)
    assert history.converged
    assert len(history.updates) <= (2 / 0.2) ** 2  # (radius / margin)²


def test_three_classes_are_refused():
    with pytest.raises(ValueError, match=r"two classes.*has 3"):
        nn.Perceptron(2).fit(CORNERS, [0, 1, 2, 2])
