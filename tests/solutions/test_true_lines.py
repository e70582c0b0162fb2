"""Every line of `explain` and `steps` is read back, and must be true as it is printed."""

import math

import pytest
import shapes
from hypothesis import given
from hypothesis import strategies as st
from random_graphs import programs
from reader import Reader

import microgrid as mg
from microgrid import examples, nn, ops

AWKWARD = [1.005, 1.0004, 0.99999, -2.00001, 0.1, 0.3, 1e-7, 12.3456, -0.000123456, 1, 0, -3]
awkward = st.sampled_from(AWKWARD) | st.integers(-30_000, 30_000).map(lambda n: n / 10_000)
constants = awkward | st.sampled_from([math.pi, 1 / 3, 1 + 1 / 365])
TWISTS = [
    lambda x, c: x - c,
    lambda x, c: x * c,
    lambda x, c: c / (x * x + 0.001),
    lambda x, c: (1 + abs(c) / 100) ** (120 * mg.tanh(x)),
    lambda x, c: (1 + mg.sin(x) / 1000) ** 365 - c,
    lambda x, c: (x + 1000.25) - 1000 * c,
    lambda x, c: mg.sigmoid(8 * mg.tanh(x) + c),
]
twists = st.tuples(st.sampled_from(TWISTS), constants)


def read(root, lr=0.0125, digits=3, **options):
    """Read both the solution and the steps. The steps leave the weights to their picture."""
    solution = Reader(digits).read(mg.explain(root, lr=lr, digits=digits, **options).text)
    steps = Reader(digits, solution.given).read(mg.steps(root, digits=digits, **options).text)
    for name in solution.symbols.keys() & steps.symbols.keys():
        assert solution.symbols[name].meets(steps.symbols[name]), name
    return solution


def lines(root, **options):
    return [" ".join(line.split()) for line in mg.explain(root, **options).text.splitlines()]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("y = 1 − 1 = 0.0004", "is 0.0"),
        ("y = log(1) = 0.00907", "is 0.0"),
        ("y = 0.197 × 2 = 0.393", "is 0.394"),
        ("y = −2² = 4", "is -4"),
        ("y = 1 + 1 ≈ 3 (in floating point)", "not 1"),
        ("y = 2·x = 2 × 3 = 6", "undefined"),
        ("x = 4\ny = 2·x = 2 × 3 = 6", "not 2·x"),
        ("δ = 1 × 2 = 2\nδ = 2 × 1 = 2", "twice"),
        ("δ = 1\nδ = 2", "another number"),
        ("x = 4\ny = 0, since x < 0", "no reason"),
    ],
)
def test_the_reader_finds_what_is_false(text, fault):
    with pytest.raises(AssertionError, match=fault):
        Reader().read(text)


@pytest.mark.parametrize("op", ops.TABLE.values(), ids=ops.TABLE)
@pytest.mark.parametrize("digits", [1, 3, 8])
def test_every_op(op, digits):
    operands = mg.variables(a=0.70001, b=-2, c=3.14159)[: op.arity or 3]
    if op is ops.arccosh:
        operands = mg.variables(a=1.70001)
    assert read(1.005 * op(*operands), digits=digits).calculations >= 2


@given(programs(max_size=5), st.tuples(awkward, awkward, awkward), twists, twists)
def test_random_graphs_with_awkward_constants(program, point, first, last):
    x, y, z = leaves = mg.variables(x=point[0], y=point[1], z=point[2])
    root = last[0](program(first[0](x, first[1]), y, z), last[1]).named("f")
    reader = read(root)
    root.backward()
    for leaf in set(leaves).intersection(mg.topological_order(root)):
        assert float(reader.given[leaf.label].printed) == leaf.data
        gradient = reader.symbols[f"∂f/∂{leaf.label}"]
        assert gradient.low <= leaf.grad <= gradient.high


@given(
    st.sampled_from(["sigmoid", "tanh", "relu", "prelu", None]),
    st.lists(st.integers(1, 3), min_size=1, max_size=2),
    st.lists(st.tuples(awkward, awkward), min_size=1, max_size=2),
    st.sampled_from(
        [lambda s: nn.squared_error(s, [0.01, 0.99]), lambda s: nn.cross_entropy(s, 1)]
    ),
    st.integers(0, 1000),
)
def test_small_networks_by_neurons(activation, hidden, samples, loss, seed):
    model = nn.MLP(2, [*hidden, 2], activation, seed=seed)
    root = mg.sum(loss(model(x)) for x in samples)
    assert read(root, detail="neurons").calculations > 10


@pytest.mark.parametrize(
    "graph",
    [
        examples.sigmoid,
        examples.shared_input,
        examples.max_gate,
        examples.network,
        lambda: shapes.chain(500),
        lambda: shapes.batch(20, (2, 2, 1)),
    ],
)
def test_the_examples_and_folded_graphs(graph):
    assert read(graph()).inexact == 0


def test_givens_and_constants_stay_as_typed():
    p, n, x = mg.variables(p=1000, n=120, x=1.0004)
    solution = lines((p * 1.005**n).named("f"))
    assert "v₁ 1.005^n 1.005^120 1.82" in solution
    assert "∂v₁/∂n = 1.005^n·log(1.005) = 1.819 × log(1.005) = 0.00907" in solution
    assert "out x − 1 1.0004 − 1 0.0004" in lines(x - 1)
    assert "out x + 1 1.0004 + 1 2.0004" in lines(x + 1)
    assert "out exp(v₁) exp(0.0004) 1.0004" in lines(mg.exp(x - 1))
    assert "Given x = 1.0004." in lines(x - 1)


def test_an_operand_gets_the_digits_that_its_line_needs_and_no_more():
    (x,) = mg.variables(x=0.001)
    assert "out v₁ − 1 1.001 − 1 0.001" in lines(x.exp() - 1)
    assert "out 2·v₁ 2 × 1 2" in lines(2 * x.exp())


def test_what_only_floating_point_gives_is_marked():
    a, b = mg.variables(a=0.1, b=0.2)
    assert "out v₁ − 0.3 0.3 − 0.3 ≈ 5.55e−17 (in floating point)" in lines(a + b - 0.3)
    assert read(a + b - 0.3).inexact == 1


def test_a_flat_op_says_that_it_passes_no_gradient():
    x, y = mg.variables(x=-4, y=0)
    dead, loser = mg.sqrt(mg.relu(x)), mg.maximum(mg.sqrt(y * y), 0.01)
    assert "∂out/∂x = 0, as v₁ is flat here and passes no gradient" in lines(dead)
    assert "∂out/∂v₁ = 0, as no gradient reaches v₂" in lines(loser)
    neuron = nn.Neuron(1, "relu")
    neuron.w[0].data = 1
    for root, detail in [(dead + x, "ops"), (loser, "ops"), (mg.sqrt(neuron([x])), "neurons")]:
        assert read(root, detail=detail).inexact == 0
        text = mg.explain(root, detail=detail).text + mg.steps(root, detail=detail).text
        assert "NaN" not in text
        assert "≈" not in text


@pytest.mark.parametrize(
    ("constant", "title"), [(1.0000001, "1.0000001^n"), (1 + 1 / 365, "1.003…^n")]
)
def test_a_pictures_title_keeps_its_constant(constant, title):
    svg = mg.draw((constant ** mg.Value(120, "n")).named("f")).svg
    assert f"f = {title}" in shapes.texts(svg).values()


def test_a_neuron_that_is_applied_three_times_has_three_deltas():
    w, x = mg.variables(w0=0.5, w1=-0.2), mg.variables(x0=1, x1=2, x2=-1, x3=0.5)
    (b,) = mg.variables(b=0.1)
    a = [mg.tanh(mg.dot(w, x[i : i + 2], b)) for i in range(3)]
    read(mg.sum(a), names={"a": a})
    sums = "∂out/∂b = δ⁽¹⁾ + δ⁽²⁾ + δ⁽³⁾ = "
    assert any(line.startswith(sums) for line in lines(mg.sum(a), names={"a": a}))


def test_the_users_names_are_not_taken_for_anything_else():
    eta, delta, z, b = mg.variables(eta=0.3, delta=2, z=-1, b=0.5)
    for root in (mg.dot([eta, delta], [z, 3], b).tanh(), mg.dot([eta, delta], [z, 3], b)):
        assert {"η⁽²⁾", "δ⁽²⁾", "z⁽²⁾"} <= read(root, detail="neurons").symbols.keys()


def test_a_value_that_was_updated_between_two_uses_is_not_one_name_for_two_numbers():
    (x,) = mg.variables(x=2)
    square = x * x
    x.data = 3
    read(square * x)


def test_the_entries_of_a_layer_are_defined_before_the_loss_uses_them():
    solution = lines(examples.network(), detail="layers")
    assert solution.index("o₁ = 0.751, from a²") < solution.index("v₁ o₁ − 0.01 0.751 − 0.01 0.741")
