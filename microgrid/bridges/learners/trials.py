"""The programs that test an engine, and what it means when one fails.

Each program is run on the learner's class and on microgrid's Values, and the two are compared.
"""

from typing import NamedTuple

# The numbers of a, b and c. They are awkward, since 0, 1 and 2 hide mistakes, but those come too.
POINTS = (1.5, 4.0, 3.0), (-0.7, 1.3, -2.5), (0.4, -3.0, 0.2), (3, 2, 5), (0.0, 6.5, 40.0)

# Each op, and the method that it needs. An op with a ? may refuse, as micrograd's a ** b does.
OPERATORS = """
    a + b: __add__, a * b: __mul__, a - b: __sub__, a / b: __truediv__, -a: __neg__,
    a ** 3: __pow__, a ** 2: __pow__, a ** -2: __pow__?, a ** 0.5: __pow__?, a ** b: __pow__?,
    a + 2: __add__?, a * 2.5: __mul__?, a - 2: __sub__?, a / 2.5: __truediv__?,
    2 + a: __radd__, 2.5 * a: __rmul__, 2 - a: __rsub__, 2.5 / a: __rtruediv__, 2 ** a: __rpow__,
    exp(a): exp, log(a): log, tanh(a): tanh, relu(a): relu, sigmoid(a): sigmoid
"""

# Other names for microgrid's ops.
ALIASES = {"ln": "log", "__abs__": "abs", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
# These have no one definition, so their gradient is held to their own forward pass.
SELF_DEFINED = "leaky_relu leakyrelu lrelu elu selu gelu swish silu mish softsign cube"


class Trial(NamedTuple):
    """Programs that fail for one cause. In them, op(x, y) is the op on trial, done on x and y."""

    cause: str
    programs: str  # from small to large, with a | between them
    points: tuple[tuple[float, ...], ...] = POINTS[:2]


CAUSES = {
    "value": "{op} gives the wrong value: mend its forward pass.",
    "changed input": "{op} changes the .data of its input. Put the result in a new Value.",
    "swapped": "{op} has its operands swapped. With a number on the left, Python calls a method "
    "such as __rsub__(self, other), and that number is `other`. So `other` must come first.",
    "local gradient": "{op} has a wrong local gradient. Work out the derivative of its output by "
    "each input again: that times the output's .grad is what the input gets.",
    "no gradient": "{op} sends no gradient to an input. Is its backward step attached to the "
    "output, and does it give each input a local gradient that is not 0? "
    "Using .data in place of a Value cuts the graph.",
    "every op": "Gradients are wrong in {op}, so look at what those share. The backward pass must "
    "set the output's .grad to 1, and then add local gradient × upstream gradient to each input.",
    "seed": "The output is not seeded with 1. The backward pass must start by setting the "
    "output's .grad to 1, since ∂out/∂out = 1.",
    "start": "A new Value must hold the number that it was given, and its .grad must start at 0.",
    "unlinked": "{op} does not record an input, so the backward pass never goes behind it. "
    "List every input among the output's children.",
    "overwritten": "A gradient is overwritten, in {op}: write += and not =. A Value that is used "
    "twice gets the sum of the gradients from both uses.",
    "same input": "An input that one op uses twice counts only once, in {op}. A set or a dict of "
    "inputs drops the repeat, and its share of the gradient.",
    "shared state": "A later call of {op} changes the gradient of an earlier one. Keep what the "
    "backward step needs with each output, and not in the class or in a global.",
    "upstream": "The upstream gradient is left out or misused, in {op}. By the chain rule, "
    "multiply the local gradient by the output's .grad.",
    "order": "The backward pass takes the nodes in a wrong order, or misses some. A node may hand "
    "on its gradient only when all its uses have added theirs: sort the graph topologically, with "
    "each node after its inputs, and go through all of it in reverse.",
    "revisited": "The backward pass hands on a shared node's gradient more than once. Keep a set "
    "of visited nodes, and take each once, in reverse topological order.",
    "equal nodes": "Nodes with equal numbers are taken for one node. Tell them apart by identity, "
    "and not by .data: look at __eq__, __hash__ and the set of visited nodes.",
    "stale": "An earlier backward pass spoils a later one. Start each pass with a new list and a "
    "new visited set. A default argument, a class attribute or a global keeps the old one.",
    "crash": "There is a crash in {op}: {error}",
    "called": "{op} leaves None where the pass expects a function. Store the backward step "
    "without calling it: out._backward = _backward, with no brackets.",
    "hang": "There is no end to {op}. Look for a loop or a recursion that never stops.",
    # Advice
    "overflow": "Large inputs defeat {op}. exp overflows past 709: take it only of a negative "
    "number, or use math.tanh.",
    "deep": "A long chain defeats the backward pass. Python limits the depth of a recursion: sort "
    "the graph with a loop and a stack.",
    "slow": "The backward pass follows every path, and their number doubles with each shared "
    "node. Visit each node once, in reverse topological order.",
    "reused": "A node that has been through one backward pass fails in the next. That is fine if "
    "you free the graph on purpose. If not, start each pass with a new visited set.",
}

# A trial relies on what those before it have shown to work.
NEW_VALUE = Trial("start", "out = a")
ALONE = Trial("local gradient", "out = op(a, b)", POINTS)
BEHIND = Trial(
    "unlinked",
    "t = op(a, b); out = op(t, b) | u = op(a, b); out = op(a, u)"
    " | t = a\nfor _ in range(4): t = op(t, b)\nout = t",
)
TWICE = Trial("same input", "out = op(a, a)")
OP_TRIALS = (
    ALONE,
    BEHIND,
    Trial("overwritten", "t = op(a, b); out = t + a | t = op(a, b); out = t + b"),
    TWICE,
    Trial("shared state", "t = op(a, b); u = op(b, c); out = t + u"),
    Trial("upstream", "t = op(a, b); out = t * c"),
)
PASS_TRIALS = (
    Trial(
        "order",
        "t = a + b; out = t + t"
        " | t = a + b; u = t + c; out = t + u"
        " | t = a + b; u = t + c; out = u + t"
        " | t = a + b; u = t + c + c; out = t + u"
        " | t = a + b; u = t + c + c; out = u + t",
    ),
    Trial("equal nodes", "out = (a + b) + (b + a)"),
    Trial(
        "order",
        "out = a\nfor _ in range(4): out = (out + c + b) + out + (out + a + a)"
        " | out = a\nfor _ in range(150): out = out + b",
    ),
    Trial("stale", "t = a + b; backward(t); a.grad = b.grad = 0.0; out = a + b"),
)
OVERFLOW = Trial("overflow", "out = op(a, b)", ((800.0,), (-800.0,)))
STRAINS = (
    Trial(
        "reused",
        "t = a + b; u = t + c; backward(u); a.grad = b.grad = c.grad = t.grad = 0.0; out = t + c",
    ),
    Trial("slow", "out = a\nfor _ in range(20): out = out + out"),
    Trial("deep", "out = a\nfor _ in range(3500): out = out + b"),
)
ADVICE = "overflow reused slow deep"
