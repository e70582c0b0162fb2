"""The tree that `record` gives."""

import linecache
import textwrap

import numpy as np
import pytest
from course_models import MLP, gpt_loss, gpt_weights, mlp_loss
from hypothesis import given
from hypothesis import strategies as st
from outlines import children_of, outline

import microgrid as mg
from microgrid import Value, nn

FORMS = {
    "module": "{before}\nwith mg.record():\n{body}\n",
    "function": "{before}\ndef main():\n  with mg.record():\n{body}\n  return y\ny = main()",
}


def run(body, before="", form="module"):
    """The `y` of a program that has the older leaves a and b."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    source = FORMS[form].format(before=textwrap.dedent(before), body=body)
    linecache.cache["<program>"] = (len(source), None, source.splitlines(True), "<program>")
    names = {"mg": mg, "nn": nn, "np": np, "Value": Value, "a": Value(1.5), "b": Value(0.5)}
    exec(compile(source, "<program>", "exec"), names)
    return names["y"]


def blocks(y, kind):
    return [x for inside in children_of(y).values() for x in inside if x.kind == kind]


DOUBLE = "def f(x):\n    return x * 2"
HOLDER = """
    class Cell:
        def __init__(self):
            self.h = a
        def step(self):
            self.h = self.h * 2
    cell = Cell()
"""
TREES = [
    ("x = a * b\ny = x + a", "", "x y"),
    ("x = a * b; y = x + a", "", "x y"),
    ("w = Value(2)\ny = (w\n  * a  # why\n  + b)", "", "w y"),
    ("y = f(a) + f(b)", DOUBLE, "y[f()[_] f()[_]]"),
    ("y = f(f(a))", DOUBLE, "y[f()[_] f()[_]]"),
    ("y = sum(map(f, [a, b]))", DOUBLE, "y[f()[_] f()[_]]"),
    ("y = sum([f(x) for x in (a, b)])", DOUBLE, "y[f()[_] f()[_]]"),
    ("g = lambda x: x * x\ny = g(a) + g(b)", "", "y"),
    ("g = (x * 2 for x in (a, b))\nu = next(g)\nv = next(g)\ny = u * v", "", "u v y"),
    ("y = f(2)", "def f(n):\n  return f(n - 1) * 2 if n else a", "y[f()[_[f()[_]]]]"),
    ("y = a\nfor t in range(2):\n  y = y * 2", "", "<t = 0>[y] <t = 1>[y]"),
    ("y = a\nfor t in range(2): y += y * b", "", "<t = 0>[y] <t = 1>[y]"),
    ("y = a\nfor _ in [0, 0]:\n  y = y * 2", "", "<turn 1>[y] <turn 2>[y]"),
    ("y = a\nfor t in (0.5, 0.5):\n  y = y * t", "", "<t = 0.5>[y] <t = 0.5>[y]"),
    ("y = a\nfor i, x in enumerate([b, b]):\n  y = y * x", "", "<i = 0>[y] <i = 1>[y]"),
    ("y = a\nwhile y.data < 5:\n  y = y * 2", "", "<turn 1>[y] <turn 2>[y]"),
    ("y = a\nwhile y.data < 9:\n  y = sum([y, y, y])", "", "<turn 1>[y] <turn 2>[y]"),
    ("y = a\nwhile y.data < 5:\n  y = sum(x * 1 for x in (y, y))", "", "<turn 1>[y] <turn 2>[y]"),
    (
        "y = a\nwhile y.data < 5:\n  y = sum([x * 1 + 0 for x in (y, y)])",
        "",
        "<turn 1>[y] <turn 2>[y]",
    ),
    ("y = a\nwhile y.data < 5:\n  y = f(y)", DOUBLE, "<turn 1>[y[f()[_]]] <turn 2>[y[f()[_]]]"),
    (
        "xs = []\nwhile len(xs) < 2:\n  xs.append(a * 2)\ny = sum(xs)",
        "",
        "<turn 1>[xs[0]] <turn 2>[xs[1]] y",
    ),
    (
        "while cell.h.data < 5:\n  cell.h = cell.h * 2\ny = cell.h",
        HOLDER,
        "<turn 1>[cell.h] <turn 2>[cell.h]",
    ),
    (
        "while cell.h.data < 5:\n  cell.step()\ny = cell.h",
        HOLDER,
        "<turn 1>[_[step()[self.h]]] <turn 2>[_[step()[self.h]]]",
    ),
    (
        "y = a\nfor _ in range(2):\n  for _ in range(2):\n    y = y * 2",
        "",
        "<turn 1>[<turn 1>[y] <turn 2>[y]] <turn 2>[<turn 1>[y] <turn 2>[y]]",
    ),
    (
        "y = a\nwhile y.data < 9:\n  for t in range(2):\n    y = y * 2",
        "",
        "<turn 1>[<t = 0>[y] <t = 1>[y]] <turn 2>[<t = 0>[y] <t = 1>[y]]",
    ),
    (
        "y = a\nfor t in range(2):\n  if t == 0:\n    y = y * 2\n  if t == 1:\n    y = y + 2",
        "",
        "<t = 0>[y] <t = 1>[y]",
    ),
    (
        "y = a\nfor x in (a, b):\n  x = x * 2\n  y = y + x",
        "",
        "<turn 1>[x y] <turn 2>[x y]",
    ),
    ("y = a\nfor t in (1, 2):\n  y = y * t\n  t += 5", "", "<t = 1>[y] <t = 2>[y]"),
    ("y = a\nfor t in np.array([1, 2], 'm8[s]'):\n  y = y * 2", "", "<turn 1>[y] <turn 2>[y]"),
    ("y = a\nfor t in (1, 2):\n  t += 5\n  y = y * t", "", "<turn 1>[y] <turn 2>[y]"),
    ("y = a\nfor x in [a * 2, b * 2]:\n  y = y * x", "", "_ <turn 1>[y] <turn 2>[y]"),
    ("y = a\nfor x in (v * 2 for v in (a, b)):\n  y = y * x", "", "_ <turn 1>[y] _ <turn 2>[y]"),
    ("for t in range(1):\n  x = a * 2\nelse:\n  y = x * 2", "", "<t = 0>[x] y"),
    (
        "y = a\nfor t in range(2):\n  y = (u := y * 2) + (u := u * 3) + u",
        "",
        "<t = 0>[y] <t = 1>[y]",
    ),
    (
        "y = a\nfor t in range(2):\n  y = y * count() + y * count()",
        "n = 0\ndef count():\n  global n\n  n += 1\n  return n",
        "<t = 0>[y] <t = 1>[y]",
    ),
    (
        "u, v = list(g())\ny = u * v",
        "def g():\n  for t in range(2):\n    h = a * t\n    yield h",
        "u, v[g()[<t = 0>[h] <t = 1>[h]]] y",
    ),
    ("try:\n  x = a * b\n  x = (-x).log()\nexcept ValueError:\n  y = x * 2", "", "x y"),
    ("match 1:\n  case 0: y = a\n  case 1:\n    x = a * 2\ny = x * 2", "", "x y"),
    ("y = np.sum(np.array([a, b]) * 2)", "", "y"),
    ("import functools, operator\ny = functools.reduce(operator.mul, [a, b, a])", "", "y"),
    ("y = g(a) * 2", "@mg.gate\ndef g(x):\n  return x * x", "y[gate:g]"),
    ("y = nn.hinge([a, b], 0)", "", "y[loss:hinge]"),
    ("y = Net()(a)", "class Net:\n  def __call__(self, x):\n    return x * 2", "y[Net()[_]]"),
    (
        "y = Net().forward(a)",
        "class Net:\n  def forward(self, x):\n    return x * 2",
        "y[Net()[_]]",
    ),
    (
        "y = g()",
        "def g():\n  global h, t\n  h = a\n  for t in range(2):\n    h = h * 2\n  return h",
        "y[g()[<t = 0>[h] <t = 1>[h]]]",
    ),
    ("x = a * 2\nwith mg.record():\n  y = x * 2\ny = y * 2", "", "x y y"),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("body", "before", "tree"), TREES)
def test_trees(body, before, tree, form):
    assert outline(run(body, before, form)) == tree


OUTPUTS = [
    ("y = a * b", "", [("y", ())], [0.75]),
    ("x = [[a * 2, b], [b, 1]]\ny = x[0][0]", "", [("x", (2, 2))], [3, 0.5, 0.5, 1]),
    ("x = np.array([a, b]) * 2\ny = x[0]", "", [("x", (2,))], [3, 1]),
    ("y, [u, *v] = a * 2, [b, a, b]", "", [("y", ()), ("u", ()), ("v", (2,))], [3, 0.5, 1.5, 0.5]),
    ("y = a\ny += b", "", [("y", ())], [2]),
    ("cell.h = a * 2\ny = cell.h", HOLDER, [("cell.h", ())], [3]),
    ("h = [0, 0]\nt = 0\nh[t + 1] = a * 2\nt = 5\ny = h[1]", "", [("h[1]", ())], [3]),
    ("d = {}\nd[f'h{1}'] = a * 2\ny = d['h1']", "", [("d['h1']", ())], [3]),
    ("h = [[b]]\nh[0].append(a * 2)\nh[0].append(b)\ny = h[0][1]", "", [("h[0][1]", ())], [3]),
    ("x = a * 2\nu = x\ny = sum([x * 2 for x in (u, b)])\ny = y * 1", "", [("x", ())], [3]),
    ("match 0:\n  case 0:\n    y = a * 2\n  case 1:\n    y = b", "", [("y", ())], [3]),
    ("y, u = a * 2, b * 2\ny, u = u, y", "", [], []),
    ("x = a * 2\ny = x\nif y.data:\n  x = b", "", [], []),
    ("x = [[a * 2], [a, b]]\ny = x[0][0]", "", [], []),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("body", "before", "names", "numbers"), OUTPUTS)
def test_what_the_first_line_assigned(body, before, names, numbers, form):
    line = blocks(run(body, before, form), "line")[0]
    assert list(line.detail.outputs) == names
    assert list(line.numbers) == numbers
    assert len(line.outputs) == len(numbers)


def test_a_call_and_its_return_line_give_what_the_caller_took():
    y = run("y = g(a)", DOUBLE + "\ndef g(x):\n    return f(x)")
    assert [list(x.outputs) for x in y.block.lineage()] == [[y.serial]] * 5 + [[]]


def test_a_call_is_not_credited_with_more_than_it_returned():
    y = run("x = list(map(f, [a, b]))\ny = f(x[0]) + x[1]", DOUBLE)
    assert [list(call.outputs) for call in blocks(y, "call")] == [[], [], []]


def test_text_is_on_one_line():
    y = run("for t in range(  1 ):  # once\n  β = 2; y = (a*β  # why\n    + b)\n  y = y*β # so")
    assert [x.detail.text for x in blocks(y, "line")] == ["y = a * β + b", "y = y*β"]
    assert y.block.parent.detail.text == "for t in range(  1 )"


def test_the_loop_around_a_record_has_no_turns_in_it():
    for _ in range(2):
        with mg.record():
            y = Value(1)
            y = y * 2
        assert outline(y) == "y y"


def test_a_gate_holds_its_own_lines():
    y = run("y = g(a) * 2", "@mg.gate\ndef g(x):\n  u = x * x\n  return u + 1")
    assert outline(y.inputs[0].op.inside) == "y[gate:g[u _]]"


def test_a_neuron_holds_the_lines_of_its_activation():
    before = "def soft(z):\n  u = z * z\n  return u + 1\nlayer = nn.Layer(2, 2, soft)"
    y = run("h = layer([a, b])\ny = h[0] * h[1]", before)
    assert outline(y) == "h[layer:layer[neuron:soft[u _] neuron:soft[u _]]] y"


def input_shapes(y):
    (root,) = blocks(y, "record")
    return {name: x.shape for name, x in zip(root.detail.inputs, root.inputs, strict=True)}


def test_older_values_are_named_by_as_much_of_their_path_as_is_needed():
    before = """
        from types import SimpleNamespace
        state = {"wte": [[Value(1), Value(2)]], "w": Value(3), "size": 3}
        net = SimpleNamespace(w=np.array([Value(4)]), bias=Value(5), data=np.ones(3))
        unused, rows = Value(0), [[0.5] * 100] * 100_000
        def f():
            return state["wte"][0][0] * net.bias * len(rows)
    """
    expected = {"a": (), "wte": (1, 2), "state['w']": (), "net.w": (1,), "bias": ()}
    assert input_shapes(run("y = f() * a", before, "function")) == expected


def assert_contiguous(y):
    seen, before = set(), set()
    for node in sorted(mg.topological_order(y), key=lambda x: x.serial):
        now = set(node.block.lineage()) if node.block else set()
        assert not (now - before) & seen
        seen, before = seen | now, now


def test_a_network_written_by_hand():
    model = MLP(Value)
    with mg.record():
        y = mlp_loss(model, [[1, 2, 3]], [1])
    turns = " ".join(
        f"<turn {i}>[x[Layer()[_[{' '.join(['Neuron()[z a]'] * width)}]]]]"
        for i, width in enumerate((4, 4, 1), 1)
    )
    assert outline(y) == f"y[mlp_loss()[predictions[MLP()[{turns}]] loss]]"
    assert input_shapes(y)["layers[1].neurons[3].w"] == (4,)
    assert y.data == mlp_loss(model, [[1, 2, 3]], [1]).data
    assert "<svg" in mg.draw(y).svg


def test_a_gpt():
    state = gpt_weights(Value)
    with mg.record():
        y = gpt_loss(state)
    children = children_of(y)
    (call,) = children[y.block.parent.parent]
    assert [x.name for x in children[call]] == [*(f"t = {t}" for t in range(7)), "loss"]
    logits, p, loss = children[children[call][3]]
    assert (logits.shape, p.shape, loss.name) == ((27,), (27,), "losses[3]")
    assert sum(p.numbers) == pytest.approx(1)
    assert ", ".join(x.name for x in children[children[logits][0]]) == (
        "x, normed, q, keys[3], values[3], h = 0, h = 1, h = 2, h = 3, "
        "attended, x, hidden, hidden, change, x, logits"
    )
    assert input_shapes(y) == {name: (len(W), len(W[0])) for name, W in state.items()}
    assert y.data == gpt_loss(state).data
    assert_contiguous(y)


STEPS = ["y = y * 1", "y += y * 0", "y = sum([x * 0.5 for x in (y, y)])", "y = sum((y, 0, 0))"]
LOOPS = st.recursive(
    st.sampled_from(STEPS),
    lambda inner: st.tuples(
        st.sampled_from(["range", "list", "while"]),
        st.integers(1, 3),
        st.lists(inner, min_size=1, max_size=2),
    ),
    max_leaves=5,
)


def program(item, depth=0):
    """Its lines, and the tree that they should give."""
    if isinstance(item, str):
        return [item], "y"
    kind, turns, body = item
    parts = [program(x, depth + 1) for x in body]
    t = f"t{depth}"
    head = {
        "range": [f"for {t} in range({turns}):"],
        "list": [f"for {t} in {list(range(turns))}:"],
        "while": [f"{t} = 0", f"while {t} < {turns}:", f"  {t} += 1"],
    }[kind]
    names = [f"turn {i + 1}" if kind == "while" else f"{t} = {i}" for i in range(turns)]
    inside = " ".join(tree for _, tree in parts)
    lines = head + [f"  {line}" for lines, _ in parts for line in lines]
    return lines, " ".join(f"<{name}>[{inside}]" for name in names)


@given(LOOPS, st.sampled_from(list(FORMS)))
def test_random_nested_loops(item, form):
    lines, tree = program(item)
    y = run("\n".join(["y = a", *lines]), form=form)
    assert outline(y) == tree
    assert all(list(line.numbers) == [1.5] for line in blocks(y, "line"))
    assert_contiguous(y)
