"""Native code: its own exp, log and sin, other processors, threads and bad addresses."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest

import microgrid as mg
from microgrid import nn, optim
from microgrid.compiler.native import library, maths, runner
from microgrid.compiler.tape import instructions, layout
from microgrid.compiler.tape.instructions import formula_of

each_function = pytest.mark.parametrize("op", maths.ON_VECTORS, ids=repr)
IS_X86 = llvm.get_process_triple().startswith("x86_64")


def on_vectors(op, numbers):
    numbers = np.resize(numbers, -(-len(numbers) // 16) * 16)  # so that none is left over
    runner.Loop(formula_of(lambda x: [op(x)], 1), 0)([numbers], [], [out := numbers.copy()])
    return numbers, out


@each_function
def test_within_a_few_last_bits_of_mpmath(op):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-323, 308, 300), rng.uniform(0, 3, 600)])
    sizes = np.concatenate([sizes, rng.uniform(0, 745, 300), 1 + rng.normal(0, 1e-8, 50)])
    sizes = np.concatenate([sizes, rng.integers(1, 600_000, 100) * math.pi / 2])
    numbers = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        usable = np.isfinite(op.array(numbers)) & ((abs(numbers) <= 1e6) | ("log" in op.name))
    for x, found in zip(*on_vectors(op, numbers[usable])):
        with mp.workdps(40):
            exact = float(getattr(mp, op.name)(x))
        assert abs(found - exact) <= 3 * math.ulp(exact), x


@each_function
@pytest.mark.parametrize("sign", [1, -1])
def test_special_numbers_match_numpy(op, sign):
    sizes = np.array([0.0, 1.0, 5e-324, 709.78, 709.79, 745.2, 1e308, math.inf, math.nan])
    numbers, found = on_vectors(op, sign * sizes)
    with np.errstate(all="ignore"):
        expected = op.array(numbers)
    if op.name in ("sin", "cos"):
        expected[abs(numbers) == 1e308] = math.nan  # left to the engine
    np.testing.assert_allclose(found, expected, rtol=1e-15)


def trained(jit, batch_size=1):
    model = mg.examples.GPT(width=8, heads=2)
    words = [model.tokens(word) for word in ["mia", "eva", "zoe", "ava", "ian"]]
    optimizer = optim.Adam(model.parameters(), 0.01, eps=1e-4)
    history = nn.train(model.loss, words, optimizer, batch_size=batch_size, seed=0, jit=jit)
    assert history.backend == ("native" if jit else "numpy")
    return [x.data for x in optimizer.params]


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+fma"])
def test_on_a_plainer_processor(features, batch_size, monkeypatch):
    if not all(x in library.host.features for x in features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(
        library, "host", library.Library("x86-64" if IS_X86 else "generic", features)
    )
    np.testing.assert_allclose(trained(True, batch_size), trained(False, batch_size), atol=1e-10)


def test_it_compiles_for_arm64(monkeypatch):
    monkeypatch.setattr(library, "host", library.Library("generic", ""))
    trained(True)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(opt=1)
    assembly = machine.emit_assembly(library.module_of(library.host._known))
    assert "fmla" in assembly and ".2d" in assembly  # multiply-adds on NEON's vectors


def test_threads_may_compile_and_run_at_once(monkeypatch):
    monkeypatch.setattr(library, "MOST_KERNELS", 0)  # code in use must outlive the library's list

    def chain(x):
        for _ in range(50):
            x = mg.tanh(x) + 0.5 * x
        return x

    shared, points = mg.compile(chain, jit=True), np.linspace(-2, 2, 200).tolist()
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(trained, True, size) for size in (1, 5, 1)]
        found = list(pool.map(shared, points))
        gc.collect()
    assert runs[0].result() == runs[2].result()
    np.testing.assert_allclose(runs[1].result(), trained(False, 5), atol=1e-10)
    np.testing.assert_allclose(found, list(map(mg.value_and_grad(chain), points)), atol=1e-12)


@pytest.mark.parametrize("shift", [-(10**9), 10**9])
def test_an_address_outside_the_memory_is_refused_before_anything_runs(shift, monkeypatch):
    write = layout.Layout.write

    def faulty(tape, forward, *backward):
        if isinstance(forward, instructions.Product):
            forward = forward._replace(A=forward.A._replace(start=shift))
        write(tape, forward, *backward)

    monkeypatch.setattr(layout.Layout, "write", faulty)
    with pytest.raises(IndexError, match="outside its memory"):
        trained(True)


def test_rows_and_sections_that_do_not_fit_are_refused():
    memory = np.ones(100)
    native = runner.Runner(memory, [[instructions.clear([50])]], range(4), range(4))
    with pytest.raises(IndexError):
        native.bound(np.zeros(1, np.int64), np.zeros(3), np.zeros(4))
    with pytest.raises(IndexError):
        runner.Loop(formula_of(lambda x: [x], 1), 0)([memory], [], [memory[:5]])
    for section, done in [(-1, False), (1, False), (0, True)]:
        has_run = native.bound(np.array([section]), np.zeros(4), np.zeros(4))()
        assert (bool(has_run), memory[50]) == (done, 1 - done)


def test_a_float32_update_in_one_pass():
    def fitted(jit):
        model, X = nn.MLP(3, [7, 2], seed=0), np.random.default_rng(0).normal(size=(9, 3))
        nn.fit(model, X, X[:, 0] > 0, epochs=5, dtype="float32", jit=jit)
        return [x.data for x in model.parameters()]

    np.testing.assert_allclose(fitted(True), fitted(False), atol=1e-5)
