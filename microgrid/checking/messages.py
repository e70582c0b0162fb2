"""The sentences of a gradient check's notes and errors."""

import math
from collections.abc import Sequence
from typing import Any

from microgrid.checking.differences import Status
from microgrid.checking.report import format_sides, format_slope
from microgrid.checking.rules import RuleCheck
from microgrid.engine import Value
from microgrid.operation import Op

MOST_KINKS_NAMED = 4

NOT_REPEATABLE = (
    "The function gave different values for the same inputs. Draw random numbers outside it, or "
    "seed them inside it, and let it change nothing that it reads."
)
BACKWARD_NOT_REPEATABLE = (
    "backward gave different gradients for the same numbers. Start its sums from zeros, use the "
    "forward pass's random mask and not a new one, and let it change nothing that it reads."
)
TOO_COARSE = (
    "Finite differences are too coarse there: look for a jump, the edge of a domain or a huge "
    "output."
)
OP_BY_OP = (
    "Op by op: finite differences of the whole function are too coarse here, but each op's rule "
    "is right and no gradient is dropped."
)
WEIGHTED_SUM = "The gradients are those of a weighted sum of the {} outputs."
AT_A_BRANCH = (
    "The function takes another branch, or fails, as soon as {} moves. If it is meant to stay "
    "fixed, as a class label is, leave it out of inputs."
)
TIES = (
    "Its entries at kinks, moved together, have one slope, and their gradients do not add up to "
    "it. Where entries tie for a maximum, give the gradient to one of them, or share it out."
)
KEEP_FIXED = 'Keep a float that is to stay fixed inside fn, or in a dict such as {"eps": 1e-5}'
MISSING = f"backward returns no gradient for it, but the output changes with it. {KEEP_FIXED}."
HOW_TO_CHECK_A_GRADIENT = (
    "write gradcheck(lambda *xs: fn(*xs)[0], inputs, "
    "backward=lambda upstream, *xs: upstream * fn(*xs)[1])"
)
LOSS_AND_GRADIENT = (
    "the function seems to return (loss, gradient), and without backward= it is microgrid's "
    f"gradient that is checked, not yours. To check yours, {HOW_TO_CHECK_A_GRADIENT}. Multiply "
    "each of several gradients by upstream, and keep inside the lambdas the inputs that have "
    "none. If both are outputs, return them as a list, not a tuple"
)
SEVERAL_OUTPUTS = (
    "fn returns several things, so gradcheck takes each for an output, and upstream has a gradient "
    "for each. If the last is a cache, name backward's last parameter `cache`. If it is the "
    f"gradient: {HOW_TO_CHECK_A_GRADIENT}"
)


def describe_rule(check: RuleCheck) -> str:
    """Describe a local gradient that is wrong, unsure or at a kink, in one sentence."""
    call = _describe_call(check.op, check.operands)
    operand = f" for operand {check.position + 1}" if len(check.operands) > 1 else ""
    claim = f"rule gives {check.claimed:.8g}{operand}"
    slope, sides = check.estimate.slope, check.sides
    if check.status is Status.UNSURE:
        if math.isnan(check.claimed):
            return f"At {call} the {claim}, and differences find no slope there either."
        return f"At {call} the {claim}, but the value is too noisy or too flat to confirm that."
    if sides:
        misfit = ", which fits neither side" if check.status is Status.WRONG else ""
        return f"{call} is a kink, with slopes {format_sides(sides)}. The {claim}{misfit}."
    hint = _likely_slip(check.claimed, slope)
    return f"At {call} the {claim}, but the slope of its value is {format_slope(slope)}{hint}."


def describe_conventions(name: str, slope: float, claimed: float, kinks: Sequence[Value]) -> str:
    """Explain why a gradient is wrong at a kink or a branch, although every rule is right."""
    fact = (
        f"The function is smooth in {name}, with slope {format_slope(slope)}, but "
        f"backpropagation gives {format_slope(claimed)}"
    )
    if not kinks:
        return (
            f"{fact}: the branch taken at this very point has another slope than those beside it. "
            "Give that branch a formula with the right slope."
        )
    calls = ", ".join(dict.fromkeys(map(_describe_node, kinks[:MOST_KINKS_NAMED])))
    return (
        f"{fact}: the conventions at the kinks inside it do not add up ({calls}). Write it without "
        "them, as mg.softplus does, or let one mg.where choose a whole formula for each side."
    )


def describe_leak(name: str, amount: float, node: Value, is_result: bool) -> str:
    """Return the note that `amount` of the input `name`'s gradient is dropped, and where.

    The place is the function's result if `is_result`, and otherwise a constant operand of `node`.
    """
    place = "The result" if is_result else f"A constant in {_describe_node(node)}"
    return (
        f"{place} changes with {name} but is not joined to it in the graph, which drops "
        f"{amount:.3g} of its gradient. Look for .data, .item() or .detach()."
    )


def describe_first_infinite(nodes: Sequence[Value]) -> str:
    """Return a sentence, after a space, on where a graph first has a NaN or an infinity; or ""."""
    for node in nodes:
        if not all(map(math.isfinite, (node.output, *node.local_grads))):
            what = "local gradient" if math.isfinite(node.output) else "value"
            return f" The first number that is not finite is the {what} of {_describe_node(node)}."
    return ""


def _describe_node(node: Any) -> str:
    return _describe_call(node.op, node.operand_data)


def _describe_call(op: Op, operands: Sequence[float]) -> str:
    """Write an op with its first few operands, such as "mul(3, 2)"."""
    shown = [f"{x:z.8g}" for x in operands[:5]]
    if len(operands) > 5:
        shown.append("…")
    return f"{op.name}({', '.join(shown)})"


def _likely_slip(claimed: float, slope: float) -> str:
    """Return a hint that a rule has the wrong sign or is off by a factor, or ""."""
    ratio = claimed / slope if slope else 0.0
    if math.isclose(ratio, -1, rel_tol=1e-5):
        return ": the sign is flipped"
    return f": the rule is {ratio:.6g} times that" if 1e-3 < abs(ratio) < 1e3 else ""
