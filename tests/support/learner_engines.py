"""Engines as learners write them, as source text, and one-line slips to put into them."""

# ruff: noqa: E501  (a slip reads best on one line)

DERIVED = """
    def __neg__(self): return self * -1
    def __radd__(self, other): return self + other
    def __rmul__(self, other): return self * other
    def __sub__(self, other): return self + (-other)
    def __rsub__(self, other): return other + (-self)
    def __truediv__(self, other): return self * other**-1
    def __rtruediv__(self, other): return other * self**-1
"""

SORT = """
        order, seen = [], set()
        def visit(v):
            if v not in seen:
                seen.add(v)
                for x in v._prev: visit(x)
                order.append(v)
        visit(self)
        self.grad = 1.0
"""

CLOSURES = f"""
class Value:
    def __init__(self, data, inputs=(), op="", label=""):
        self.data, self.grad, self.label = data, 0.0, label
        self._prev, self._op, self._backward = set(inputs), op, lambda: None
    def __add__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        out = Value(self.data + other.data, (self, other), "+")
        def step():
            self.grad += out.grad
            other.grad += out.grad
        out._backward = step
        return out
    def __mul__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        out = Value(self.data * other.data, (self, other), "*")
        def step():
            self.grad += other.data * out.grad
            other.grad += self.data * out.grad
        out._backward = step
        return out
    def __pow__(self, n):
        assert isinstance(n, (int, float))
        out = Value(self.data**n, (self,), f"**{{n}}")
        def step(): self.grad += n * self.data ** (n - 1) * out.grad
        out._backward = step
        return out
    def tanh(self):
        out = Value(math.tanh(self.data), (self,), "tanh")
        def step(): self.grad += (1 - out.data**2) * out.grad
        out._backward = step  # of tanh
        return out
    def relu(self):
        out = Value(max(self.data, 0), (self,), "ReLU")
        def step(): self.grad += (self.data > 0) * out.grad
        out._backward = step
        return out
    def exp(self):
        out = Value(math.exp(self.data), (self,), "exp")
        def step(): self.grad += out.data * out.grad
        out._backward = step
        return out
    def sigmoid(self): return 1 / (1 + (-self).exp())
    def backward(self):{SORT}
        for v in reversed(order): v._backward()
{DERIVED}"""

LOCAL_GRADS = f"""
class Value:
    __slots__ = ("data", "grad", "_prev", "_local_grads")
    def __init__(self, data, inputs=(), local_grads=()):
        self.data, self.grad, self._prev, self._local_grads = data, 0, inputs, local_grads
    def __add__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        return Value(self.data + other.data, (self, other), (1, 1))
    def __mul__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        return Value(self.data * other.data, (self, other), (other.data, self.data))
    def __pow__(self, n): return Value(self.data**n, (self,), (n * self.data ** (n - 1),))
    def log(self): return Value(math.log(self.data), (self,), (1 / self.data,))
    def exp(self): return Value(math.exp(self.data), (self,), (math.exp(self.data),))
    def relu(self): return Value(max(0, self.data), (self,), (float(self.data > 0),))
    def tanh(self): return Value(math.tanh(self.data), (self,), (1 - math.tanh(self.data) ** 2,))
    def leaky_relu(self, slope=0.02):
        local = 1 if self.data > 0 else slope
        return Value(local * self.data, (self,), (local,))
    def backward(self):{SORT}
        for v in reversed(order):
            for x, local in zip(v._prev, v._local_grads): x.grad += local * v.grad
{DERIVED}"""

# Op objects, functions beside the class, None for no gradient, and `backward` as one node's step.
OP_OBJECTS = """
class Op:
    def __init__(self, *inputs): self.inputs = [x if isinstance(x, Value) else Value(x) for x in inputs]
    def result(self): return Value(self.value(*(x.data for x in self.inputs)), self)
class Add(Op):
    def value(self, a, b): return a + b
    def slopes(self, a, b): return 1, 1
class Sub(Op):
    def value(self, a, b): return a - b
    def slopes(self, a, b): return 1, -1
class Mul(Op):
    def value(self, a, b): return a * b
    def slopes(self, a, b): return b, a
class Div(Op):
    def value(self, a, b): return a / b
    def slopes(self, a, b): return 1 / b, -a / b**2
class Tanh(Op):
    def value(self, a): return math.tanh(a)
    def slopes(self, a): return (1 - math.tanh(a) ** 2,)
def tanh(x): return Tanh(x).result()
def sigmoid(x): return 1 / (1 + math.exp(-x))
def log(message): print(message)
class Value:
    def __init__(self, data, creator=None): self.data, self.grad, self.creator = data, None, creator
    def __add__(self, other): return Add(self, other).result()
    def __sub__(self, other): return Sub(self, other).result()
    def __rsub__(self, other): return Sub(other, self).result()
    def __mul__(self, other): return Mul(self, other).result()
    def __truediv__(self, other): return Div(self, other).result()
    def backward(self):
        inputs = self.creator.inputs
        for x, slope in zip(inputs, self.creator.slopes(*(x.data for x in inputs))):
            x.grad = (x.grad or 0) + slope * self.grad
def backprop(root):
    order, seen, stack = [], set(), [(root, False)]
    while stack:
        v, is_done = stack.pop()
        if is_done: order.append(v)
        elif v.creator and id(v) not in seen:
            seen.add(id(v))
            stack += [(v, True), *((x, False) for x in v.creator.inputs)]
    root.grad = 1
    while order: order.pop().backward()
"""

BY_PATHS = (
    LOCAL_GRADS.split("    def backward")[0]
    + f"""
    def differentiate(self, upstream=1.0):
        self.grad += upstream
        for x, local in zip(self._prev, self._local_grads): x.differentiate(local * upstream)
{DERIVED}"""
)


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


RIGHT = {
    "closures": CLOSURES,
    "local grads": LOCAL_GRADS,
    "op objects": OP_OBJECTS,
    "by paths": BY_PATHS,
    "float32": changed(CLOSURES, "= data, 0.0", "= np.float32(data), np.float32(0)"),
    "0-d arrays": changed(LOCAL_GRADS, "= data, 0,", "= np.array(data, float), np.zeros(()),"),
    "odd name": changed(LOCAL_GRADS, "def backward", "def unwind"),
    "dict of inputs": changed(CLOSURES, "set(inputs)", "dict.fromkeys(inputs)"),
    "chatty": changed(CLOSURES, "visit(self)", "visit(self); print(order)"),
    "clears": changed(CLOSURES, "v._backward()", "v._backward(); v.grad *= not v._prev"),
}

EQUAL = """
    def __hash__(self): return hash(self.data)
    def __eq__(self, other): return self.data == other.data
    def log"""

# The engine, a text in it, the slip that replaces that, the cause, and a word of its explanation.
SLIPS = [
    (CLOSURES, "(1 - out.data**2)", "(1 - self.data**2)", "local gradient", "tanh"),
    (CLOSURES, "** (n - 1)", "** n", "local gradient", "**"),
    (CLOSURES, "+= n *", "+= abs(n) *", "local gradient", "** -2"),
    (CLOSURES, "(self.data > 0)", "(out.data >= 0)", "local gradient", "relu"),
    (CLOSURES, "+= other.data * out", "+= self.data * out", "local gradient", "a * b"),
    (CLOSURES, "other.grad += out.grad", "other.grad -= out.grad", "local gradient", "a + b"),
    (CLOSURES, "other.grad += out.grad", "other.grad = out.grad", "overwritten", "a + b"),
    (CLOSURES, "self.grad += other.data", "self.grad = other.data", "overwritten", "a * b"),
    (CLOSURES, "self.grad += out.data", "self.grad = out.data", "overwritten", "exp"),
    (CLOSURES, "grad +=", "grad =", "overwritten", "a + b, a * b"),
    (CLOSURES, "(n - 1) * out.grad", "(n - 1)", "upstream", "**"),
    (CLOSURES, "+= out.data * out.grad", "+= out.data", "upstream", "exp"),
    (CLOSURES, "grad += out.grad", "grad += 1", "upstream", "a + b"),
    (CLOSURES, ".data * out.grad\n", ".data\n", "upstream", "a * b"),
    (CLOSURES, "out._backward = step  # of tanh", "", "no gradient", "tanh"),
    (CLOSURES, '(self,), "exp"', '(), "exp"', "unlinked", "exp"),
    (CLOSURES, '(self, other), "*"', '(self,), "*"', "unlinked", "a * b"),
    (CLOSURES, "reversed(order)", "order", "order", "topologically"),
    (CLOSURES, "reversed(order)", "[self]", "order", "topologically"),
    (CLOSURES, "if v not in seen", "if True", "revisited", "more than once"),
    (CLOSURES, "self.grad = 1.0", "", "seed", "1"),
    (CLOSURES, "self.grad = 1.0", "self.grad = self.data", "seed", "1"),
    (CLOSURES, "= data, 0.0", "= data, 1.0", "start", "0"),
    (CLOSURES, "return other + (-self)", "return self + (-other)", "swapped", "2 - a"),
    (CLOSURES, "other * self**-1", "self * other**-1", "swapped", "2.5 / a"),
    (CLOSURES, "return self * -1", "return self * 1", "value", "-a"),
    (CLOSURES, "return self * -1", "return Value(-self.data)", "no gradient", "-a"),
    (CLOSURES, "return self + other", "return other + self", "crash", "RecursionError"),
    (CLOSURES, "out = Value(max(self.data, 0)", "self.data = max(self.data, 0); out = Value(self.data", "changed input", "relu"),
    (CLOSURES, "self.data ** (n - 1)", "math.exp((n - 1) * math.log(self.data))", "crash", "**"),
    (CLOSURES, "visit(self)", "while True: pass", "hang", "loop"),
    (CLOSURES, "visit(self)", "raise SystemExit", "crash", "SystemExit"),
    (CLOSURES, "def backward(self):\n        order, seen = [], set()", "def backward(self, order=[]):\n        seen = set()", "stale", "earlier"),
    (CLOSURES, "def backward(self)", "def unwind(self, how)", "incomplete", "backward"),
    (LOCAL_GRADS, "x.grad += local", "x.grad = local", "overwritten", "+="),
    (LOCAL_GRADS, "local * v.grad", "local", "upstream", "chain rule"),
    (LOCAL_GRADS, "local * v.grad", "v.grad", "every op", "share"),
    (LOCAL_GRADS, "local * v.grad", "local + v.grad", "every op", "share"),
    (LOCAL_GRADS, "(other.data, self.data)", "(self.data, other.data)", "local gradient", "a * b"),
    (LOCAL_GRADS, "(1 / self.data,)", "(-1 / self.data,)", "local gradient", "log"),
    (LOCAL_GRADS, "(local,))", "(float(self.data > 0),))", "local gradient", "leaky_relu"),
    (LOCAL_GRADS, "zip(v._prev, v._local_grads)", "dict(zip(v._prev, v._local_grads)).items()", "same input", "set"),
    (LOCAL_GRADS, "for x in v._prev: visit(x)\n                order.append(v)", "order.insert(0, v)\n                for x in v._prev: visit(x)", "order", "topologically"),
    (LOCAL_GRADS, "\n    def log", EQUAL, "equal nodes", "identity"),
    (LOCAL_GRADS, "order.append(v)\n        visit(self)", "order.append(v)\n        def visit(v):\n            if v not in seen: seen.add(v); order.insert(0, v); [visit(x) for x in v._prev]\n        visit(self)", "order", "topologically"),
    (LOCAL_GRADS, "else slope", "else slop", "crash", "leaky_relu"),
    (CLOSURES, "step  # of tanh", "step()", "called", "tanh"),
    (OP_OBJECTS, "return 1, -1", "return 1, 1", "local gradient", "a - b"),
    (BY_PATHS, "local * upstream", "local * self.grad", "revisited", "once"),
    (OP_OBJECTS, "-a / b**2", "a / b**2", "local gradient", "a / b"),
    (OP_OBJECTS, "return a * b\n    def slopes(self, a, b): return b, a", "Mul.saved = b, a; return a * b\n    def slopes(self, a, b): return self.saved", "shared state", "a * b"),
    (CLOSURES, "def step(): self.grad += (self.data > 0)", "Value.mask = self.data > 0\n        def step(): self.grad += Value.mask", "shared state", "relu"),
    (OP_OBJECTS, "Sub(other, self)", "Sub(self, other)", "swapped", "2 - a"),
    (OP_OBJECTS, "(x.grad or 0) + ", "", "overwritten", "+="),
]  # fmt: skip


def engine(source):
    scope = {"__name__": "learner"}
    exec(f"import math\nimport numpy as np\n{source}", scope)
    return scope["Value"]
