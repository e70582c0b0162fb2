"""`compile` against JAX, CasADi and PyTorch, all in float64."""

import warnings

import casadi
import jax
import jax.numpy as jnp
import numpy as np
import torch
from engine import swing
from harness import best_times, duration, heading, report, report_race, timed

import microgrid as mg
from microgrid.derivatives import numeric_value_and_grad

jax.config.update("jax_enable_x64", True)
ALL = (0, 1, 2)
POINTS = 100_000


# Functions of about twenty ops. `m` is the library that supplies exp and the like.


def rational(m, x, y, z):
    d = x * y + z * z
    e = (d - x) * (d - x) + 3 * y
    f = e * d / (x * x + 1)
    return (f + z - d * 0.5) * e + (2 - f) / x


def rosenbrock(m, x, y, z):
    return 100 * (y - x**2) ** 2 + (1 - x) ** 2 + 100 * (z - y**2) ** 2 + (1 - y) ** 2 + x * y * z


def neurons(m, x, y, z):
    first, second = m.tanh(0.5 * x - 0.3 * y + z), m.tanh(0.8 * y + 0.1 * z - x)
    p = 1 / (1 + m.exp(-(1.5 * first - 0.7 * second + 0.2)))
    return -m.log(p)


def pendulum(m, x, y, z):
    height = 2 * m.cos(x) + m.cos(y)
    reach = m.sqrt((m.sin(x) + m.sin(y)) ** 2 + z * z + 1)
    return 0.5 * z * z * m.cos(x - y) - 9.81 * height + reach


FUNCTIONS = (rational, rosenbrock, neurons, pendulum)


def with_microgrid(fn, jit=False):
    return mg.compile(lambda x, y, z: fn(mg, x, y, z), ALL, jit=jit)


def with_jax(fn):
    return jax.value_and_grad(lambda x, y, z: fn(jnp, x, y, z), ALL)


def with_casadi(fn, count=3):
    xs = [casadi.SX.sym(f"x{i}") for i in range(count)]
    value = fn(casadi, *xs)
    slopes = casadi.vertsplit(casadi.gradient(value, casadi.vertcat(*xs)))
    return casadi.Function("f", xs, [value, *slopes], {"cse": True})


def with_torch(fn, *arrays):
    xs = [torch.asarray(array, dtype=torch.float64).requires_grad_() for array in arrays]
    value = fn(torch, *xs)
    return value.detach(), torch.autograd.grad(value.sum(), xs)


def agreed_times(contenders, **options):
    answers = [
        np.array([np.asarray(x).ravel() for x in jax.tree.leaves(work())])
        for work in contenders.values()
    ]
    assert all(np.allclose(answer, answers[0], rtol=1e-8, atol=1e-10) for answer in answers)
    return best_times(contenders, **options)


def one_point(fn):
    ours, theirs, symbolic = with_microgrid(fn), jax.jit(with_jax(fn)), with_casadi(fn)
    point = (1.5, 0.7, 0.3)
    on_device = [jnp.asarray(x) for x in point]
    contenders = {
        "microgrid": lambda: ours(*point),
        "JAX": lambda: finished(theirs(*on_device)),
        "CasADi": lambda: symbolic(*point),
    }
    report_race(f"One point, {fn.__name__}", agreed_times(contenders), ["JAX", "CasADi"], 2)


def finished(result):
    result[0].block_until_ready()  # all the outputs of one call are ready together
    return result


def many_points(fn):
    arrays = list(np.random.default_rng(0).uniform(0.5, 2, (3, POINTS)))
    on_device, matrices = [jnp.asarray(a) for a in arrays], [casadi.DM(a).T for a in arrays]
    plain, jitted = with_microgrid(fn), with_microgrid(fn, jit=True)
    theirs = jax.jit(jax.vmap(with_jax(fn)))
    mapped = with_casadi(fn).map(POINTS, "thread", 2)
    times = agreed_times(
        {
            "jit": lambda: jitted.batch(*arrays),
            "NumPy": lambda: plain.batch(*arrays),
            "JAX": lambda: finished(theirs(*on_device)),
            "CasADi": lambda: mapped(*matrices),
            "PyTorch": lambda: with_torch(fn, *arrays),
        },
        rounds=25,  # CasADi's threads reach their best only now and then
    )
    title = f"{POINTS:,} points, {fn.__name__}"
    with_jit = {"microgrid": times["jit"], "JAX": times["JAX"], "PyTorch": times["PyTorch"]}
    report_race(f"{title}, `jit=True`", with_jit, ["JAX"], 1)
    alone = {"microgrid": times["NumPy"], "CasADi": times["CasADi"], "PyTorch": times["PyTorch"]}
    report_race(f"{title}, NumPy alone", alone, ["CasADi"], 3)


def first_gradient(fn):
    contenders = {
        "microgrid": lambda: with_microgrid(fn)(1.5, 0.7, 0.3),
        "JAX": lambda: finished(jax.jit(with_jax(fn))(1.5, 0.7, 0.3)),
    }
    times = agreed_times(contenders, rounds=3)
    report_race(f"From function to first gradient, {fn.__name__}", times, ["JAX"], 10)


def spring(m, k, ops=10_000):
    x, v = 1.0, 0.0
    for _ in range(ops // 7):
        x, v = swing(k, 0.1, x, v)
    return x


def spring_by_scan(k):
    start = (jnp.asarray(1.0), jnp.asarray(0.0))
    return jax.lax.scan(lambda s, _: (swing(k, 0.1, *s), None), start, length=10_000 // 7)[0][0]


def long_chain():
    plain, jitted = (mg.compile(lambda k: spring(mg, k), jit=jit) for jit in (False, True))
    theirs, k = jax.jit(jax.value_and_grad(spring_by_scan)), jnp.asarray(4.0)
    symbolic = with_casadi(spring, 1)
    wait = timed(lambda: jitted(4.0))
    times = agreed_times(
        {
            "": lambda: plain(4.0),
            ", `jit=True`": lambda: jitted(4.0),
            "PyTorch": lambda: with_torch(spring, 4.0),
            "JAX": lambda: finished(theirs(k)),
            "CasADi": lambda: symbolic(4.0),
        }
    )
    ours = {how: times.pop(how) for how in ("", ", `jit=True`")}
    for (how, time), target in zip(ours.items(), [{"PyTorch": 50}, {"JAX": 2}]):
        report_race(f"The 10,000-op spring{how}", {"microgrid": time, **times}, target)
    report("The same, first call with `jit=True`", duration(wait))


def generating():
    sizes = (1_000, 10_000, 100_000)
    works = {n: lambda n=n: mg.compile(lambda k: spring(mg, k, n))(4.0) for n in sizes}
    each = [time / n for n, time in best_times(works, rounds=2).items()]
    measured = ", ".join(f"{duration(time)} at {n:,}" for time, n in zip(each, sizes))
    report("Tracing and generating, for each op", measured, "linear", each[2] < 2 * each[0])


def against_the_engine():
    model = mg.nn.MLP(2, [16, 16, 1], seed=0)
    few, many = np.ones(1_000), np.ones(100_000)
    cases = {
        "a network": lambda x: model([x, 1.0]),
        "1,000 numbers": lambda x: x * x * few[0],
        "100,000 numbers": lambda x: x * x * many[0],
    }
    for name, fn in cases.items():
        compiled, engine = mg.compile(fn), numeric_value_and_grad(fn)
        with warnings.catch_warnings(action="ignore"):  # the last is left to the engine
            times = agreed_times(
                {"compiled": lambda f=compiled: f(1.5), "engine": lambda f=engine: f(1.5)}
            )
        ratio = times["compiled"] / times["engine"]
        report(
            f"One point that captures {name}",
            f"{ratio:.2f}× the engine's time",
            "no slower",
            ratio <= 1,
        )


def main():
    heading("Compiling")
    for measure in (one_point, many_points, first_gradient):
        for fn in FUNCTIONS:
            measure(fn)
    against_the_engine()
    long_chain()
    generating()


if __name__ == "__main__":
    main()
