import copy
import gc
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from random_graphs import SMOOTH, points, programs

import microgrid as mg
from microgrid import Value
from microgrid.core import unrolled
from microgrid.derivatives import numeric_value_and_grad
from microgrid.engine import backpropagate


def chain(x, length):
    for _ in range(length):
        x = x + 1
    return x


@given(programs(SMOOTH), points)
def test_backward_matches_mpmath_on_graphs_with_shared_nodes(program, point):
    leaves = [Value(x) for x in point]
    program(*leaves).backward()
    expected = [program.exact_derivative(point, orders) for orders in np.eye(3, dtype=int).tolist()]
    assert [leaf.grad for leaf in leaves] == pytest.approx(expected, rel=1e-9, abs=1e-11)


@given(programs(), points)
def test_two_backward_calls_give_exactly_twice(program, point):
    leaves = [Value(x) for x in point]
    root = program(*leaves)
    root.backward()
    once = {node: node.grad for node in mg.topological_order(root)}
    root.backward()
    for node, grad in once.items():
        assert node.grad == pytest.approx(grad if node.op else 2 * grad, rel=0, abs=0, nan_ok=True)


@given(programs(), points)
def test_topological_order_lists_each_node_once_after_its_inputs(program, point):
    root = program(*map(Value, point))
    order = mg.topological_order(root)
    assert order[-1] is root
    assert len(set(order)) == len(order)
    assert all(set(node.inputs) <= set(order[:i]) for i, node in enumerate(order))


def test_gradients_accumulate_in_leaves_only():
    x = Value(3)
    y = x * x * x
    seen = [(y.backward(), x.grad)[1] for _ in range(3)]
    assert seen == [27, 54, 81]


def test_a_shared_node_sums_its_paths():
    a = Value(1)
    b = a + a
    (2 * b + 3 * b).backward()
    assert a.grad == 10
    assert (b.inputs, b.local_grads) == ((a, a), (1, 1))


def test_edits_after_the_forward_pass_change_no_gradient():
    a, b = mg.variables(a=2, b=3)
    y = a * b
    z = y.exp()
    b.data = y.data = z.data = 100
    z.backward()
    assert a.grad == 3 * math.exp(6)
    assert (y.operand_data, y.output, z.output) == ((2, 3), 6, math.exp(6))


def test_a_failing_rule_leaves_the_stored_gradients_alone():
    broken = mg.define_op("broken", lambda x: x, lambda y, x: (1, 2))
    x = Value(1)
    x.grad = 5
    with pytest.raises(TypeError, match=r"'broken'.*gave 2"):
        (broken(x) + x).backward()
    assert x.grad == 5


def test_a_million_ops_deep():
    x = Value(0)
    y = chain(x, 1_000_000)
    y.backward()
    assert (x.grad, repr(y)) == (1, "Value(data=1000000.0, grad=1.0)")


def test_graphs_hold_no_cycles():
    gc.collect()
    x = Value(2)
    mg.gate(mg.exp)(mg.dot([x, 1], [x, x]) * x).backward()
    assert gc.collect() == 0


@pytest.mark.parametrize("bad", ["3", [1, 2], None, 1j, Value(1), np.ones(2)], ids=repr)
def test_only_real_numbers_get_in(bad):
    with pytest.raises(TypeError, match="expected"):
        Value(bad)
    for field in ("data", "grad"):
        with pytest.raises(TypeError, match="expected"):
            setattr(Value(1), field, bad)


@pytest.mark.parametrize("two", [2, np.int64(2), np.float32(2), Fraction(2), np.array(2.0)])
def test_every_kind_of_number_becomes_a_float(two):
    v = Value(4)
    results = [Value(two), v / two, two / v, two * v, two - v, v**two, two**v, mg.maximum(two, v)]
    assert [r.data for r in results] == [2, 2, 0.5, 8, -2, 16, 16, 4]
    assert all(type(r.data) is float for r in results)


def test_numpy_works_on_values():
    v = Value(2)
    for product in (v * np.arange(3), np.arange(3) * v, mg.maximum(0, [0, v, 2 * v])):
        assert list(product) == [0, 2, 4]
    (np.exp(v) + np.mean([v, 3 * v]) + mg.sum(mg.relu(v * np.array([-1, 5])))).backward()
    assert v.grad == math.exp(2) + 2 + 5


@pytest.mark.parametrize("drop", [float, math.exp, lambda v: np.array([v], float)])
def test_a_gradient_is_never_dropped_silently(drop):
    with pytest.raises((TypeError, ValueError)) as caught:
        drop(Value(1))
    assert "mg.exp" in f"{caught.value}{caught.value.__cause__}"


def test_comparisons_use_the_number_and_equality_between_values_is_identity():
    a, b = Value(1), Value(1)
    assert [a < 2, a <= b, a > b, a <= 0, a == 1, a != 1, a == b, a != b] == [
        *(True, True, False, False),
        *(True, False, False, True),
    ]
    assert [a, b].index(b) == 1
    assert not Value(0)
    assert f"{Value(2 / 3):.3f}" == "0.667"


def test_detach_stops_the_gradient():
    x = Value(3)
    (x * x.detach()).backward()
    assert x.grad == 3


def test_dot_and_sum_are_one_node_each():
    w, x, b = mg.variables(w=2, x=3, b=1)
    z = mg.dot([w, 5], iter([x, x]), b)
    assert (z.data, z.operands, z.local_grads) == (22, (w, 5, x, x, b), (3, 2, 5, 1))
    assert mg.sum(v for v in (w, x, 4)).inputs == (w, x)
    assert (mg.sum([]), mg.dot([1, 2], [3, 4])) == (0, 11)
    with pytest.raises(ValueError, match="2 and 1"):
        mg.dot([w, x], [b])


def test_the_branch_that_where_does_not_take_is_harmless():
    x = Value(0)
    for y in (mg.where(x > 0, x.sqrt(), 3 * x), mg.where(x > 0, lambda: mg.log(x), 0)):
        y.backward()
    assert x.grad == 3


def test_where_gives_numbers_for_numbers_and_arrays_for_arrays():
    def safe_log(x):
        return mg.where(x > 0, lambda: mg.log(x), 0)

    assert [type(safe_log(x)) for x in (-1, 2.0)] == [float, float]
    assert list(safe_log(np.array([-1, 1, math.e]))) == [0, 0, 1]
    rows = np.array([-5.0, -1.0])
    with pytest.raises(mg.DomainError, match="row 1"):
        mg.where(rows > -2, 0, 0) + mg.where(rows < -2, 0, lambda: mg.log(rows))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_deep_graphs_are_independent_and_keep_their_sharing(duplicate):
    x = Value(2, "x")
    path = [x]
    for _ in range(5000):
        path.append(path[-1] + 1)
    root = mg.gate(lambda v: v * x)(path[-1])
    root_copy, path_copy = duplicate((root, path))
    root_copy.backward()
    assert (path_copy[0].grad, path_copy[0].label, path_copy[2500].grad) == (5004, "x", 2)
    assert x.grad == 0
    assert duplicate(path)[-1].data == 5002


def test_a_pickled_graph_grows_in_a_new_process():
    x = Value(2)
    script = (
        "import pickle, sys; x, y = pickle.load(sys.stdin.buffer);"
        "(y * x * y).backward(); print(x.grad)"
    )
    saved = pickle.dumps((x, chain(x, 2000) - 2000))
    done = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True)
    assert float(done.stdout) == 12


def test_a_pickle_never_swaps_in_another_op_of_the_same_name():
    y = mg.define_op("twice", lambda x: 2 * x, lambda y, x: 2)(Value(1))
    assert pickle.loads(pickle.dumps(y)).local_grads == (2,)
    mg.define_op("twice", lambda x: 3 * x, lambda y, x: 3)
    with pytest.raises(pickle.PicklingError, match="defined again"):
        pickle.dumps(y)
    assert copy.deepcopy(y).local_grads == (2,)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda x: mg.where((x > 0).__invert__(), x, 0), "~ does not negate"),
        (lambda x: mg.log(x, 2), "log takes 1"),
        (lambda x: mg.maximum(np.ones(2), np.ones(2), np.ones(2)), "maximum takes 2"),
        (lambda x: mg.dot(np.eye(2), [x, x]), "W @ x"),
        (lambda x: x ^ 2, r"x\*\*2"),
        (lambda x: mg.where(np.array([True]), lambda: mg.log([-x]), 0), r"log\(-1"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_slips_are_named(work, message):
    with pytest.raises((TypeError, ValueError), match=message):
        work(Value(1))


def test_reductions_over_arrays_of_values():
    x = Value(1)
    assert mg.sum(x * np.ones((70, 2))) == 140
    np.var([x, 3 * x]).backward()  # x²
    assert x.grad == 2


class Parameter(Value):
    pass


@pytest.mark.parametrize("duplicate", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_is_copied_whole_and_counts_as_new(duplicate):
    original = Parameter(2)
    original.unit = "kg"
    twin = duplicate(original)
    assert (type(twin), twin.data, twin.unit) == (Parameter, 2, "kg")
    assert twin.serial > original.serial


def test_grad_in_one_thread_loses_no_backward_in_another():
    w = Value(1)
    with ThreadPoolExecutor(2) as pool:
        slopes = pool.map(numeric_value_and_grad(lambda x: 3 * w * x + chain(w, 200)), range(200))
        for _ in range(200):
            chain(w, 200).backward()
    assert ({slope for _, slope in slopes}, w.grad) == ({3}, 200)


@given(programs(), points)
def test_the_unrolled_pass_agrees_with_the_plain_loop(program, point):
    root = program(*map(Value, point))
    order = mg.topological_order(root)
    assert unrolled.sort(root) == order
    assert unrolled.backward(root)
    plain = dict.fromkeys(order, 0.0) | backpropagate(order)
    assert {node: node.grad for node in order} == pytest.approx(plain, rel=1e-12, abs=1e-14)


FLAT = {
    "a dead ReLU before an infinite slope": lambda x, y: mg.sqrt(mg.relu(x - 4)),
    "a dead ReLU after one": lambda x, y: mg.relu(mg.sqrt(x) - 1),
    "the losing side of maximum": lambda x, y: mg.maximum(mg.sqrt(x * x + y * y), 0.01),
    "the losing side of minimum": lambda x, y: mg.minimum(x**0.5 + 1, 0.5),
    "a sign": lambda x, y: mg.sign(mg.sqrt(x) + 1),
    "a mask": lambda x, y: (x > 1) * mg.sqrt(y),
    "a dot behind a dead ReLU": lambda x, y: mg.relu(mg.dot([x, 2], [y, mg.sqrt(x)], -1)),
    "a gate": lambda x, y: mg.sqrt(mg.gate(mg.relu)(x - 4)),
    "inside a gate": lambda x, y: mg.gate(lambda t: mg.sqrt(mg.relu(t)))(x - 4),
}


@pytest.mark.parametrize("flat", FLAT.values(), ids=FLAT)
def test_a_flat_op_passes_no_gradient_even_an_infinite_one(flat):
    def f(x, y):
        return flat(x, y) + 2 * x + 3 * y * y

    x, y = mg.variables(x=0, y=0)
    x.grad = 10
    f(x, y).backward()
    assert (x.grad, y.grad) == (12, 0)
    assert mg.grad(f, (0, 1))(0, 0) == mg.grad(f, (0, 1))(x, y) == (2, 0)
    assert mg.hessian(lambda p: f(*p))([0, 0]).tolist() == [[0, 0], [0, 6]]


@pytest.mark.parametrize("square", [lambda t: t**2, lambda t: t * t, mg.gate(lambda t: t * t)])
def test_a_slope_that_merely_passes_through_zero_hides_no_infinity(square):
    x = Value(0)
    square(mg.sqrt(x)).backward()  # the true slope is 1, which 0 would misstate
    assert math.isnan(x.grad)


def test_long_sums_round_as_a_run_of_additions_does():
    x, by_hand = Value(0.1), 0.0
    for _ in range(10):
        by_hand += 0.1
    sums = [mg.sum([x] * 10), mg.sum([0.1] * 10), mg.dot([x] * 10, [1] * 10)]
    assert sums == [by_hand] * 3 != [1] * 3
    assert type(mg.sum([])) is type(sums[1]) is type(sums[2].data) is float


def test_where_compares_numbers_while_a_list_finds_the_very_node():
    a, b, c = mg.variables(a=3, b=3, c=4)
    conditions = [a == b, (a == b) & (c > a), (c < a) | (a == b), (a != b) ^ True, a != c]
    assert [mg.where(condition, 1, 0) for condition in conditions] == [1] * 5
    assert [mg.where(condition, 1, 0) for condition in (a != b, (a == b) & (a == c))] == [0, 0]
    assert mg.where((a == b) & np.array([True, False]), 1, 0).tolist() == [1, 0]
    assert (b in [a, c], b in {a, c}, repr(a == b)) == (False, False, "False")
    with pytest.raises(TypeError, match="could mean either"):
        (a == b) * c


def test_micrograds_way_to_add_an_op_is_refused():
    x = Parameter(1)
    for arguments in [((x,),), ([x],), ((x,), "tanh"), ((), "")]:
        with pytest.raises(TypeError, match="define_op"):
            Parameter(2, *arguments)
    for old, new in {"_prev": "inputs", "_op": "op", "_backward": "local_grads"}.items():
        with pytest.raises(AttributeError, match=rf"\.{new}.*define_op"):
            getattr(x, old)
        with pytest.raises(AttributeError, match="define_op"):
            setattr(x, old, None)
