"""PyTorch under `record`. The oracle is PyTorch itself, run with no recording."""

import contextlib
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.bridges import translate
from microgrid.derivatives import Gate

torch = pytest.importorskip("torch", reason="PyTorch is not installed (the torch extra)")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_models import MODELS  # noqa: E402

CROWDED = {"gru", "lstm", "lstm_cell", "transformer"}  # some of their boxes stay closed
each_model = pytest.mark.parametrize("name", MODELS)


def recorded(run, *arguments):
    with mg.record():
        return run(*arguments)


def leaf(*shape, seed=0):
    return torch.tensor(
        np.random.default_rng(seed).normal(size=shape), dtype=torch.float32, requires_grad=True
    )


def blocks_without_a_row(loss, *leaves):
    """It also holds the loss and these leaves' gradients to PyTorch's."""
    translation = translate(loss)
    graph = mg.draw(loss).scene.graph
    assert translation.outputs.data == pytest.approx(loss.item(), 1e-4, 1e-5)
    for x, expected in zip(leaves, torch.autograd.grad(loss, leaves, materialize_grads=True)):
        ours = [graph.grads.get(node, 0) for node in np.ravel(translation.counterpart(x))]
        assert ours == pytest.approx(expected.ravel().tolist(), rel=1e-3, abs=1e-4)
    return {x.op.name for x in graph.order if isinstance(x.op, Gate)}


def through(function, x):
    """A loss whose gradient differs for each of the function's results."""
    y = function(x)
    return (y * torch.linspace(1, 2, y.numel()).reshape(y.shape)).sum()


@each_model
def test_a_model_has_its_names_its_rules_and_pytorchs_gradients(name):
    run, leaves = MODELS[name]()
    loss = recorded(run)
    text = mg.explain(loss).text
    assert "by backpropagation" not in text
    assert [x for x in leaves if f"∂loss/∂{x} " not in text] == []
    assert blocks_without_a_row(loss, *leaves.values()) == set()


@each_model
def test_pytorch_is_untouched(name):
    def outcome(context):
        run, leaves = MODELS[name]()
        with context:
            loss = run()
            assert all(x.grad is None for x in leaves.values())
            loss.backward()
        return loss, torch.get_rng_state(), *(x.grad for x in leaves.values())

    assert all(map(torch.equal, outcome(mg.record()), outcome(contextlib.nullcontext())))


def test_a_picture_has_the_users_lines_and_the_rules_of_arrays():
    loss = recorded(MODELS["mlp"]()[0])
    loss.backward()  # which frees PyTorch's graph
    scene = mg.draw(loss).scene
    assert {x.name: x.operation for x in scene.boxes if x.operation} == {
        "h⁽¹⁾": "ReLU(x·fc1.weightᵀ + fc1.bias)",
        "h⁽²⁾": "h⁽¹⁾ ⊙ mask",
        "logits": "h⁽²⁾·fc2.weightᵀ + fc2.bias",
        "loss": "cross-entropy(logits, Y)",
    }
    assert {"(P − Y)/2", "δᵀh⁽²⁾", "colsum(δ)"} <= {x.rule for x in scene.edges}
    assert "fc1.weight" in mg.steps(loss).text


def test_a_typed_float32_is_shown_as_typed_and_wrt_takes_a_tensor():
    run, leaves = MODELS["neuron"]()
    assert "w = 0.1," in mg.explain(recorded(run), mode="forward", wrt=leaves["w"]).text


def picture_of(run):
    scene = mg.draw(recorded(run)).scene
    edges = (x for x in scene.edges if x.source.kind != "constant" and x.local is None)
    return scene, {x.target.name for x in edges if not x.rules}


@pytest.mark.parametrize("name", sorted(MODELS.keys() - CROWDED))
def test_a_picture_that_has_room_has_every_rule_and_no_false_alarm(name):
    scene, without_rules = picture_of(MODELS[name]()[0])
    assert without_rules == set()
    assert not any(box.flag for box in scene.boxes)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3), nn.Sigmoid(), nn.Linear(3, 1)], (4, 2)),
        ([nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(), nn.Conv2d(2, 2, 2)], (2, 1, 4, 4)),
    ],
)
def test_the_nameless_layers_of_a_sequential_stay_whole(layers, shape):
    features, x = nn.Sequential(*layers), leaf(*shape).detach()
    scene, without_rules = picture_of(lambda: features(x).pow(2).sum())
    assert without_rules == set()
    assert all(len(box.tensors) <= 1 for box in scene.boxes)


def test_each_kind_of_recurrent_layer_shows_its_rules_once():
    encoder, decoder, wave = nn.GRU(2, 3), nn.RNN(2, 3), leaf(5, 1, 2).detach()

    def run():
        _, h = encoder(wave[:3])
        out, _ = decoder(wave[3:], h)
        return out.sum()

    scene, without_rules = picture_of(run)
    assert without_rules == {"h⁽¹⁾", "h", "out[1][0]"}  # all but one step of each layer
    assert not any(box.name.startswith("_") for box in scene.boxes)


def sequences(layer):
    return lambda x: torch.cat([y.flatten() for y in mg.trees.leaves(layer(x))])


def written_in_place(x):
    out = torch.zeros(2, 4)
    out[0] = x[0, 0] * 2
    out[1, 1:] += x[1, 2, :3]
    return out.relu_()


ROWS = [
    *(torch.tanh, torch.exp, torch.abs, F.gelu, F.elu, F.silu, F.softplus, F.leaky_relu),
    *(nn.Dropout(0.5), nn.Dropout(0.5).eval(), nn.Flatten()),
    *(nn.LayerNorm([3, 4]), nn.BatchNorm1d(3), nn.BatchNorm1d(3).eval(), nn.Conv2d(2, 1, 2, 2, 1)),
    *(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.AvgPool2d((3, 2))),
    sequences(nn.LSTM(4, 2, 2, bidirectional=True)),
    sequences(nn.GRU(4, 2, bias=False, batch_first=True)),
    lambda x: nn.GRUCell(4, 2)(x[0]) + nn.RNNCell(4, 2)(x[1]),
    lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.3, is_causal=True),
    lambda x: 1 / (2 - x.sigmoid()) - x.clamp(min=0) + torch.where(x > 0, -x, 0.5),
    lambda x: x.var(1) + x.std(dim=1, unbiased=False) + x.max(1).values,
    lambda x: torch.cat([x[:0], x]).sum() + F.l1_loss(x, torch.ones_like(x), reduction="sum"),
    lambda x: torch.cat([x[0].T, torch.ones(4, 1), x.permute(2, 0, 1)[:, 1, [0, 0]]], 1),
    lambda x: F.pad(x.tril(), (1, 0)).repeat(1, 2, 1).chunk(2, 1)[1].double().float(),
    lambda x: x * x.detach() + x.data,
    lambda x: F.embedding(torch.tensor([1, 0, 1]), x[0] * torch.arange(3)[:, None], padding_idx=0),
]
BLOCKS = {
    "cumprod": lambda x: x.cumprod(1),
    "gelu": nn.GELU("tanh"),
    "add": lambda x: torch.add(x, x.exp(), alpha=3),
    "abs": lambda x: torch.fft.rfft(x).abs(),
    "CopySlices": written_in_place,
    "round": torch.round,
    "sort": lambda x: x.sort().values,
    "conv2d": nn.Conv2d(2, 1, 2, dilation=2),
    "cross_entropy": lambda x: F.cross_entropy(x[0], torch.tensor([0, 1, 2]), label_smoothing=0.2),
    "clamp": lambda x: (x - x.detach()).clamp(min=0),  # the same numbers, but another slope at 0
    "max": lambda x: (x - x.detach()).max(1).values,  # and at a tie
    "lstm": sequences(nn.LSTM(4, 2, 2, dropout=0.5)),
}


@pytest.mark.parametrize("function", ROWS)
def test_a_function_with_a_row_is_made_of_ops(function):
    x = leaf(2, 3, 4)
    assert blocks_without_a_row(recorded(through, function, x), x) == set()


@pytest.mark.parametrize("name", BLOCKS)
def test_any_other_function_is_a_block_with_pytorchs_jacobian(name):
    x = leaf(2, 3, 4)
    assert name in blocks_without_a_row(recorded(through, BLOCKS[name], x), x)


STEPS = [
    lambda a, b: a * b.tanh(),
    lambda a, b: a.T @ b / 3,
    lambda a, b: a.detach() - b,
    lambda a, b: torch.maximum(a, b).relu(),
    lambda a, b: a.view_as(b).T,
    lambda a, b: a.cumsum(0).abs(),
    lambda a, b: a.add_(1),
    lambda a, b: (a[0].mul_(2), b)[1],
    lambda a, b: (a.__setitem__(1, b[0] + 1), a)[1],
    lambda a, b: (a.T[1].zero_(), a)[1],
    torch.no_grad()(lambda a, b: a * b),
]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), max_size=6)
)
def test_random_programs_with_views_and_writes_have_pytorchs_gradients(program):
    def run(x):
        made = [x + 0, x.sin()]
        for step, i, j in program:
            made.append(step(made[i % len(made)], made[j % len(made)]))
        return through(torch.stack, made)

    x = leaf(2, 2)
    try:
        torch.autograd.grad(run(x), x)
    except RuntimeError:  # it overwrote what the backward pass needs
        return
    blocks_without_a_row(recorded(run, x), x)


def with_backward(rule):
    class Rounded(torch.autograd.Function):
        forward = staticmethod(lambda ctx, step, x: (x / step).round() * step)
        backward = staticmethod(lambda ctx, upstream: (None, rule(upstream)))

    return lambda x: Rounded.apply(0.5, x)


def test_an_autograd_function_is_a_block_on_its_own_line():
    x, straight_through = leaf(3), with_backward(lambda upstream: upstream)
    with mg.record():
        q = straight_through(x)
        h = x.tanh()
        loss = (h * q).sum()
    assert [box.name for box in mg.draw(loss).scene.boxes] == ["x", "q", "h", "loss"]
    assert blocks_without_a_row(loss, x) == {"Rounded"}


def test_what_was_computed_before_the_recording_is_a_block():
    x = leaf(3)
    h = recorded(torch.tanh, x).exp()
    assert blocks_without_a_row(recorded(lambda: (h * x).sum()), x)


def test_the_last_step_of_a_training_loop_is_drawn():
    net, x = nn.Linear(2, 1), leaf(3, 2).detach()
    optimizer, earlier = torch.optim.Adam(net.parameters(), 0.1), net(x).exp().sum()
    earlier.backward()
    with mg.record():
        for _ in range(3):
            optimizer.step()
            optimizer.zero_grad()
            loss = (net(x) - earlier.detach()).pow(2).mean()
            loss.backward(retain_graph=True)
    assert blocks_without_a_row(loss, net.weight, net.bias) == set()


def test_a_retained_grad_and_a_gradient_of_a_gradient():
    x = leaf(3)
    with mg.record():
        h = x.tanh()
        h.retain_grad()
        loss = h.cumprod(0).sum()
    assert h.grad is None
    with mg.record():
        (slope,) = torch.autograd.grad(x.tanh().sum(), x, create_graph=True)
        loss = (slope**2).sum()
    assert blocks_without_a_row(loss, x)


def hooked(x):
    h = x.exp()
    h.register_hook(lambda upstream: 2 * upstream)
    return h


def with_module_hook(x):
    layer = nn.Linear(3, 3)
    layer.register_full_backward_hook(lambda module, inputs, outputs: (2 * inputs[0],))
    return layer(x)


def with_node_hook(x):
    h = x.exp()
    h.grad_fn.register_prehook(lambda upstream: (2 * upstream[0],))
    return h


def changed_unseen(x):
    h = x + 1
    h.data[0] = 5
    return h.exp()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (hooked, "use retain_grad"),
        (with_module_hook, "backward hooks"),
        (with_node_hook, "a hook"),
        (changed_unseen, "Change a copy"),
        (with_backward(lambda upstream: upstream.clamp(-5, 5)), "not linear"),
        (lambda x: checkpoint(torch.exp, x, use_reentrant=True), "checkpointing"),
        (lambda x: checkpoint(lambda x: x.exp().sin(), x, use_reentrant=False), "checkpointing"),
        (lambda x: torch.where(x > 0, x.sqrt(), x), "not finite"),
        (lambda x: x @ torch.ones(3, 200_000), "over 100,000 numbers.*narrower layers"),
        (lambda x: x.expand(40_000, 3) @ torch.ones(3), "over 100,000"),
        (lambda x: nn.LSTM(3, 20)(x.expand(500, 3))[0], "over 100,000"),
        (lambda x: x.detach() * 2, "no recorded graph"),
    ],
)
def test_the_program_runs_and_the_view_refuses(function, words):
    x, twin = leaf(3), leaf(3)
    torch.manual_seed(0)
    loss = recorded(through, function, x)
    torch.manual_seed(0)
    if loss.requires_grad:
        (loss + through(function, twin)).backward()
        torch.testing.assert_close(x.grad, twin.grad, equal_nan=True)
    with pytest.raises(ValueError, match=words):
        mg.draw(loss)


def test_a_compiled_function_still_runs():
    x = leaf(3)
    loss = recorded(through, torch.compile(lambda x: x.sin() * 2, backend="eager"), x)
    assert blocks_without_a_row(loss, x)


def test_a_hook_from_outside_the_recording_is_refused_too():
    x = leaf(3)
    loss = recorded(through, torch.exp, x)
    with x.register_hook(torch.neg), pytest.raises(ValueError, match="hook"):
        mg.draw(loss)
    with pytest.raises(ValueError, match=r"inside `with mg\.record"):
        mg.draw(loss * 2)


def test_stored_gradients_are_refused_since_they_would_all_be_zero():
    with pytest.raises(ValueError, match="stored"):
        mg.draw(recorded(through, torch.exp, leaf(3)), grads="stored")


def test_the_arrays_die_with_the_loss():
    loss = recorded(through, torch.exp, leaf(3))
    mirror = weakref.ref(loss.grad_fn.metadata["microgrid"])
    del loss
    gc.collect()
    assert mirror() is None


def test_record_does_not_import_pytorch():
    code = "import sys, microgrid as mg\nwith mg.record(): y = mg.Value(1) * 2\nmg.explain(y)\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
