"""Problems that a teacher would set, and students who work them with no help from microgrid.

A student takes each derivative by the complex step, from the numbers that they have so far.
"""

from dataclasses import dataclass

import numpy as np
from numpy import exp, log, sin, sqrt, tanh

import microgrid as mg


def σ(z):
    return 1 / (1 + exp(-z))


def relu(z):
    return z * (np.real(z) > 0)


@dataclass
class Task:
    formula: str
    given: dict
    wrt: str  # one letter each
    lr: float | None
    lines: dict  # each named part, as a function of earlier names

    def problem(self):
        passes = ["forward", "backward", "forward-mode"]
        options = {"wrt": list(self.wrt), "lr": self.lr, "detail": "blocks", "passes": passes}
        return mg.problem(self.formula, **self.given, **options)


def task(formula, given, wrt, lr=None, **lines):
    return Task(formula, given, wrt, lr, lines)


# fmt: off
TASKS = {
    "whole numbers": task(
        "c = a + b; d = b + 1; L = cd", {"a": 4, "b": 5}, "ab", 1,
        c=lambda a, b: a + b, d=lambda b: b + 1, L=lambda c, d: c * d),
    "large whole numbers": task(
        "p = wx; r = p - y; L = r^2", {"w": 7, "x": 6, "y": 3}, "wx", 0.001,
        p=lambda w, x: w * x, r=lambda p, y: p - y, L=lambda r: r**2),
    "ridge": task(
        "r = wx - y; q = w^2; L = r^2/2 + 0.1q", {"w": 1.5, "x": 2, "y": 1}, "w", 0.1,
        r=lambda w, x, y: w * x - y, q=lambda w: w**2, L=lambda r, q: r**2 / 2 + 0.1 * q),
    "logistic": task(
        "z = wx - b; a = σ(z); L = -log(a)", {"w": -0.5, "x": 3, "b": -2}, "wb", 0.5,
        z=lambda w, x, b: w * x - b, a=lambda z: σ(z), L=lambda a: -log(a)),
    "two layers": task(
        "z = ux; h = tanh(z); o = vh; L = (o - y)^2", {"u": 0.5, "x": 2, "v": -2, "y": 1}, "uv",
        0.01, z=lambda u, x: u * x, h=lambda z: tanh(z), o=lambda v, h: v * h,
        L=lambda o, y: (o - y) ** 2),
    "recurrent": task(
        "g = tanh(wx); h = tanh(wg + x); L = (h - 2)^2", {"w": 0.8, "x": 0.5}, "wx", 0.2,
        g=lambda w, x: tanh(w * x), h=lambda w, g, x: tanh(w * g + x), L=lambda h: (h - 2) ** 2),
    "residual": task(
        "z = wx; a = relu(z); s = a + x; L = s^2", {"w": 2, "x": 3}, "wx", 0.1,
        z=lambda w, x: w * x, a=lambda z: relu(z), s=lambda a, x: a + x, L=lambda s: s**2),
    "gaussian": task(
        "d = x - m; v = exp(s); L = d^2/v + log(v)", {"x": 3, "m": 1, "s": 0.5}, "ms", 0.05,
        d=lambda x, m: x - m, v=lambda s: exp(s), L=lambda d, v: d**2 / v + log(v)),
    "trigonometry": task(
        "p = xy; s = sin(p); r = sqrt(x); L = s/r", {"x": 2, "y": -1}, "xy",
        p=lambda x, y: x * y, s=lambda p: sin(p), r=lambda x: sqrt(x), L=lambda s, r: s / r),
    "least squares": task(
        "s = Wx; r = s - y; L = ‖r‖²", {"W": [[1, 2], [3, -1]], "x": [2, 5], "y": [1, 4]}, "Wx",
        0.01, s=lambda W, x: W @ x, r=lambda s, y: s - y, L=lambda r: r @ r),
    "softmax": task(
        "s = Wx; p = softmax(s); L = -log(p[1])", {"W": [[1, 0], [0.5, 1], [-1, -1]], "x": [1, -1]},
        "W", 0.5, s=lambda W, x: W @ x, p=lambda s: exp(s) / exp(s).sum(), L=lambda p: -log(p[1])),
    "hidden layer": task(
        "z = Wx; h = σ(z); o = v·h; L = (o - 2)^2",
        {"W": [[0.5, -1], [1, 0.3]], "x": [1, 2], "v": [2, -1]}, "Wv", 0.1,
        z=lambda W, x: W @ x, h=lambda z: σ(z), o=lambda v, h: v @ h, L=lambda o: (o - 2) ** 2),
}
# fmt: on


def solve(task, write, slip=None):
    """The number for each field, by its name.

    write: takes a line's number, and gives the number to go on from.
    slip: a field's name, and a function from its terms (one for each path) to what is put.
    """
    found = {}

    def line(name, *terms):
        number = np.asarray(slip[1](*terms) if slip and slip[0] == name else sum(terms), float)
        found[name] = number
        return write(number)

    values = {name: np.array(x, float) for name, x in task.given.items()}
    for name, function in task.lines.items():
        values[name] = line(f"value {name}", function(*(values[x] for x in _inputs(function))))
    slopes = {}
    for name, function in task.lines.items():
        for x in _inputs(function):
            slopes[name, x] = _jacobian(function, values, x)
            if not any(np.ndim(values[y]) for y in (name, *_inputs(function))):
                slopes[name, x] = line(f"local gradient ∂{name}/∂{x}", slopes[name, x])

    seed = task.wrt[0]
    by = seed + "₀" * np.ndim(values[seed])
    tangents = {name: np.zeros_like(values[name]) for name in task.given}
    tangents[seed].flat[0] = 1
    for name in task.wrt:
        tangents[name] = line(f"tangent ∂{name}/∂{by}", tangents[name])
    for name, function in task.lines.items():
        paths = (
            np.tensordot(slopes[name, x], tangents[x], np.ndim(values[x]))
            for x in _inputs(function)
        )
        tangents[name] = line(f"tangent ∂{name}/∂{by}", *paths)

    grads = {"L": line("gradient ∂L/∂L", 1.0)}
    for x in [*reversed(task.lines), *task.wrt][1:]:
        users = [name for name, source in slopes if source == x]
        paths = (np.tensordot(grads[y], slopes[y, x], np.ndim(values[y])) for y in users)
        grads[x] = line(f"gradient ∂L/∂{x}", *paths)
    for x in task.wrt if task.lr else ():
        line(f"update new {x}", values[x], -task.lr * grads[x])
    return found


def by_field(found):
    """A matrix has a field for each row."""
    fields = {}
    for name, x in found.items():
        rows = {f"row {i} of the {name}": row for i, row in enumerate(x)} if x.ndim > 1 else {}
        fields |= rows or {name: x}
    return fields


def _inputs(function):
    return function.__code__.co_varnames


def _jacobian(function, values, name):
    shape, columns = np.shape(values[name]), []
    for step in np.eye(np.size(values[name])):
        moved = values | {name: values[name] + 1e-30j * step.reshape(shape)}
        columns.append(np.imag(function(*(moved[x] for x in _inputs(function)))) / 1e-30)
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + shape)
