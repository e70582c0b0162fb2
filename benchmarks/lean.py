"""A leaner rival than micrograd: two tuples a node and no closure, the design of microgpt's Value.

As there, a constant becomes a node, − and ÷ are made of other ops, and the sort is a recursion,
so a deep graph needs `sys.setrecursionlimit`.
"""

import math


class Value:
    __slots__ = ("data", "grad", "inputs", "local_grads")

    def __init__(self, data, inputs=(), local_grads=()):
        self.data = data
        self.grad = 0.0
        self.inputs = inputs
        self.local_grads = local_grads

    def __add__(self, other):
        if type(other) is not Value:
            other = Value(other)
        return Value(self.data + other.data, (self, other), (1.0, 1.0))

    def __mul__(self, other):
        if type(other) is not Value:
            other = Value(other)
        return Value(self.data * other.data, (self, other), (other.data, self.data))

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, n):
        return Value(self.data**n, (self,), (n * self.data ** (n - 1),))

    def __neg__(self):
        return self * -1.0

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * other**-1

    def __rtruediv__(self, other):
        return self**-1 * other

    def exp(self):
        y = math.exp(self.data)
        return Value(y, (self,), (y,))

    def log(self):
        return Value(math.log(self.data), (self,), (1 / self.data,))

    def tanh(self):
        y = math.tanh(self.data)
        return Value(y, (self,), (1 - y * y,))

    def relu(self):
        if self.data > 0:
            return Value(self.data, (self,), (1.0,))
        return Value(0.0, (self,), (0.0,))

    def backward(self):
        order = []
        _visit(self, set(), order)
        self.grad = 1.0
        for node in reversed(order):
            upstream = node.grad
            for x, local in zip(node.inputs, node.local_grads):
                x.grad += upstream * local


def _visit(node, seen, order):
    seen.add(node)
    for x in node.inputs:
        if x not in seen:
            _visit(x, seen, order)
    order.append(node)


class MLP:
    """ReLU layers and one linear output, with its parameters in micrograd's order, all 0."""

    def __init__(self, nin, nouts):
        self.layers = [
            [([Value(0.0) for _ in range(n)], Value(0.0)) for _ in range(width)]
            for n, width in zip([nin, *nouts], nouts)
        ]

    def __call__(self, xs):
        for layer in self.layers:
            zs = [sum(map(Value.__mul__, ws, xs), b) for ws, b in layer]
            xs = zs if layer is self.layers[-1] else [z.relu() for z in zs]
        return xs[0]

    def parameters(self):
        return [p for layer in self.layers for ws, b in layer for p in (*ws, b)]

    def zero_grad(self):
        for p in self.parameters():
            p.grad = 0.0
