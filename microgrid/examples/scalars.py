"""Well-known expressions on a few numbers."""

from microgrid import ops
from microgrid.derivatives import gate
from microgrid.engine import Value
from microgrid.functions import dot, variables


def sigmoid(*, folded: bool = False, as_printed: bool = False) -> Value:
    """Return f = 1 / (1 + e^−(w₀x₀ + w₁x₁ + w₂)) at w = (2, −3, −3) and x = (−1, −2).

    `folded` shows the sigmoid as one gate. `as_printed` leaves the minus out of the exponent, as
    some lecture notes do, which gives 1 − f and flips the sign of every input's gradient.

    >>> round(sigmoid().data, 4), round(sigmoid(as_printed=True).data, 4)
    (0.7311, 0.2689)
    """

    def sigmoid(z: Value) -> Value:
        return 1 / (1 + (z if as_printed else -z).exp())

    w0, x0, w1, x1, w2 = variables(w0=2, x0=-1, w1=-3, x1=-2, w2=-3)
    z = w0 * x0 + w1 * x1 + w2
    return (gate(sigmoid) if folded else sigmoid)(z).named("f")


def shared_input() -> Value:
    """Return e = (a + b)(b + 1) at a = 2 and b = 1. Two paths add up to b's gradient.

    From C. Olah, "Calculus on Computational Graphs".

    >>> shared_input().data
    6.0
    """
    a, b = variables(a=2, b=1)
    e: Value = (a + b).named("c") * (b + 1).named("d")
    return e.named("e")


def max_gate() -> Value:
    """Return f = 2(xy + max(z, w)), which shows how +, × and max pass a gradient back.

    The sum hands it on, the product scales it by the other input, and max routes it to the larger
    input. From Stanford's CS231n course notes.

    >>> max_gate().data
    -20.0
    """
    x, y, z, w = variables(x=3, y=-4, z=2, w=-1)
    f: Value = (x * y + ops.maximum(z, w)) * 2
    return f.named("f")


def network() -> Value:
    """Return half the squared error of a 2-2-2 sigmoid network with one bias for each layer.

    From M. Mazur, "A Step by Step Backpropagation Example".

    >>> round(network().data, 6)
    0.298371
    """
    inputs = variables(i1=0.05, i2=0.1)
    w = variables(w1=0.15, w2=0.2, w3=0.25, w4=0.3, w5=0.4, w6=0.45, w7=0.5, w8=0.55)
    b1, b2 = variables(b1=0.35, b2=0.6)
    h1 = dot(w[0:2], inputs, b1).sigmoid().named("h1")
    h2 = dot(w[2:4], inputs, b1).sigmoid().named("h2")
    o1 = dot(w[4:6], (h1, h2), b2).sigmoid().named("o1")
    o2 = dot(w[6:8], (h1, h2), b2).sigmoid().named("o2")
    loss: Value = 0.5 * ((o1 - 0.01) ** 2 + (o2 - 0.99) ** 2)
    return loss.named("L")
