"""A loss that the user wraps or writes sees y as given, and nothing about its labels is guessed."""

import math

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn, optim

X = np.random.default_rng(0).normal(size=(60, 2))
SIDE = (X[:, 0] > 0) * 1
X[:, 0] += 2 * SIDE - 1
RATINGS = np.arange(60) % 5 + 1.0
WORDS = np.array(["no", "yes"])[SIDE]


def trained(outputs, y, loss, output=None, epochs=15):
    model = nn.MLP(2, [4, outputs], "tanh", output, seed=0)
    optimizer = optim.Adam(model.parameters(), lr=0.05)
    nn.fit(model, X, y, loss=loss, optimizer=optimizer, epochs=epochs, seed=0)
    return model


def outcome(*arguments):
    try:
        model = trained(*arguments, epochs=2)
    except ValueError:
        return "refused"
    weights = [round(p.data, 6) for p in model.parameters()]
    return weights, model.classes, model.threshold, model.history.accuracy


PAIRS = [(0, 1), (-1, 1), (1, 2), (3.0, 7.0), (False, True), ("no", "yes"), (7, "x")]
YS = [[pair[side] for side in SIDE] for pair in PAIRS]
YS += [RATINGS, X[:, 1], np.eye(2)[SIDE], (X > 0) * 1, X, 1 / (1 + np.exp(X[:, 0]))]


@pytest.mark.parametrize(
    "name", ["cross_entropy", "hinge", "binary_cross_entropy", "squared_error"]
)
@pytest.mark.parametrize(("outputs", "output"), [(1, None), (2, None), (1, "sigmoid"), (2, "tanh")])
def test_a_wrapped_loss_is_the_named_one(name, outputs, output):
    loss = getattr(nn, name)
    for y in YS:
        wrapped = outcome(outputs, y, lambda s, t: loss(s, t), output)
        assert wrapped == outcome(outputs, y, name, output), y[:3]


def cross_entropies(model, indices):
    scores = model.predict(X)
    return np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(60), indices]


@pytest.mark.parametrize(
    ("y", "weight", "expected"),
    [
        (WORDS, lambda t: 10 if t == "yes" else 1, [1, 10]),
        (WORDS, lambda t: {"yes": 10}.get(t, 1), [1, 10]),
        (WORDS, lambda t: 10 if isinstance(t, str) and t.startswith("y") else 1, [1, 10]),
        (WORDS, lambda t: 10 if t == 0 else 1, [10, 1]),
        (WORDS, lambda t: [1, 10][t], [1, 10]),
        (WORDS, lambda t: np.array([1, 10])[t], [1, 10]),
        (WORDS, lambda t: {0: 1, 1: 10}[t], [1, 10]),
        (WORDS, lambda t: {1: 10}.get(t, 1), [1, 10]),
        (WORDS, lambda t: mg.where(t == 1, 10, 1), [1, 10]),
        (SIDE, lambda t: 10 if t == 0 else 1, [10, 1]),
        (SIDE > 0, lambda t: 10 if t is True else 1, [1, 10]),
        (SIDE + 1, lambda t: [1, 10][t], [1, 10]),
        (SIDE + 1, lambda t: [1, 10][t - 1], [1, 10]),
        (SIDE + 1, lambda t: {1: 1, 2: 10}[t], [1, 10]),
        (SIDE + 1, lambda t: 10 if t == 2 else 1, [1, 10]),
        (SIDE + 1, lambda t: 10 if t.label == 1 else 1, [10, 1]),
        (SIDE + 1, lambda t: 10 if t.class_index == 1 else 1, [1, 10]),
        (2 * SIDE, lambda t: [1, 10][t] * (2 if t == 0 else 1), [2, 10]),
        (RATINGS, lambda t: t, [1, 2, 3, 4, 5]),
        (RATINGS, lambda t: mg.sqrt(t * t) + mg.log(t) * 0, [1, 2, 3, 4, 5]),
        (RATINGS, lambda t: 10 if t > 3 else 1, [1, 1, 1, 10, 10]),
    ],
)
def test_weighting_by_label(y, weight, expected):
    model, indices = nn.MLP(2, [len(expected)], seed=0), np.unique(y, return_inverse=True)[1]
    mean = np.mean(np.take(expected, indices) * cross_entropies(model, indices))
    for loss in (nn.cross_entropy, lambda s, t: -mg.log(nn.softmax(s)[t])):
        found = nn.backprop(model, X, y, lambda s, t, loss=loss: weight(t) * loss(s, t)).loss
        assert found == pytest.approx(mean)


def test_labels_that_are_their_own_indices_may_be_keys():
    model, weights = nn.MLP(2, [2], seed=0), {0: 1, 1: 10}
    mean = np.mean((1 + 9 * SIDE) * cross_entropies(model, SIDE))
    found = nn.backprop(
        model, X, SIDE, lambda s, t: weights[t] * nn.cross_entropy(s, t.class_index)
    )
    assert found.loss == pytest.approx(mean)


@pytest.mark.parametrize(
    ("y", "weight"),
    [
        (SIDE + 1, lambda t: 10 if t == 1 else 1),
        (SIDE + 1, lambda t: [0, 1, 10][t]),
        (SIDE + 1, lambda t: [1, 10][t] * (2 if t == 1 else 1)),
        (2 * SIDE - 1, lambda t: [1, 10][t]),
    ],
)
def test_a_label_that_could_be_meant_either_way_is_refused(y, weight):
    with pytest.raises(ValueError, match=r"target\.label or target\.class_index"):
        trained(2, y, lambda s, t: weight(t) * nn.cross_entropy(s, t))


def test_hundreds_of_text_labels():
    model = nn.MLP(2, [300], seed=0)
    model.classes = [f"word {index}" for index in range(300)]
    found = nn.backprop(model, X, model.classes[:60], lambda s, t: nn.cross_entropy(s, t)).loss
    assert found == pytest.approx(cross_entropies(model, range(60)).mean())


@pytest.mark.parametrize(
    ("y", "loss", "output", "threshold"),
    [
        (SIDE, lambda s, t: mg.relu(-(2 * t - 1) * s), None, 0),
        (2 * SIDE - 1, lambda s, t: mg.exp(-t * s), None, 0),
        (WORDS, lambda s, t: (s - (1 if t == "yes" else -1)) ** 2, None, 0),
        (SIDE, lambda s, t: (mg.sigmoid(s) - t) ** 2, None, 0),
        (SIDE, lambda s, t: -3 * t * mg.log(s) - (1 - t) * mg.log(1 - s), "sigmoid", 0.5),
        (4 * SIDE + 3, lambda s, t: abs(s - t), None, 5),
    ],
)
def test_the_threshold_is_where_the_two_losses_mirror_each_other(y, loss, output, threshold):
    model = trained(1, y, loss, output, epochs=40)
    assert model.threshold == threshold
    assert (model.classify(X) == y).all()


def test_several_labels_a_sample():
    def by_hand(s, t):
        return mg.sum(mg.softplus(a) - a * b for a, b in zip(s, t))

    several = np.column_stack([SIDE, SIDE, 1 - SIDE])
    for loss in (by_hand, "squared_error"):
        assert (trained(3, several, loss).classify(X) == several).all()


@pytest.mark.parametrize(
    ("outputs", "loss", "threshold"),
    [(1, lambda s, t: (s - 10 * t) ** 2, 5), (2, lambda s, t: (s[0] - t) ** 2 + s[1] ** 2, None)],
)
def test_classify_does_not_guess(outputs, loss, threshold, tmp_path):
    model = nn.MLP.load(trained(outputs, SIDE, loss, epochs=40).save(tmp_path / "model.json"))
    assert math.isnan(model.threshold)
    with pytest.raises(ValueError, match=r"set model\.threshold"):
        model.classify(X)
    if threshold:
        model.threshold = threshold
        assert (model.classify(X) == SIDE).all()


def test_regression_on_several_outputs_has_no_classes():
    with pytest.raises(ValueError, match="regression"):
        trained(2, X, "squared_error", epochs=1).classify(X)


@pytest.mark.parametrize(
    ("outputs", "y", "loss", "output", "message"),
    [
        (1, SIDE, lambda s, t: mg.relu(1 - t * s), None, "labels 0, 1 to different"),
        (1, SIDE + 1, lambda s, t: mg.softplus(s) - t * s, None, "labels 1, 2 to different"),
        (1, 2 * SIDE - 1, lambda s, t: (s - t) ** 2, "sigmoid", "only from 0 to 1"),
        (2, SIDE, lambda s, t: -mg.log(nn.softmax(s)[t]), "sigmoid", "output=None"),
        (1, RATINGS, lambda s, t: nn.hinge(s, t - 2), None, "−1 or 1"),
        (1, RATINGS, lambda s, t: nn.binary_cross_entropy(s, t / 4), None, "from 0 to 1"),
    ],
)
def test_a_hand_written_loss_is_checked_too(outputs, y, loss, output, message):
    with pytest.raises(ValueError, match=message):
        trained(outputs, y, loss, output)
