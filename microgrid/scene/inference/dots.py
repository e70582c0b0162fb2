"""The inside of one entry of a matrix product: single weights times single inputs, and their sum.

The engine makes w·x + b as one node, a `dot`. A view of its inside adds a node for each product
to its own copy of the graph.
"""

from collections.abc import Sequence

from microgrid import ops
from microgrid.core.node import new_node
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.scene.cuts import Cut
from microgrid.scene.graph import Graph
from microgrid.scene.inference.inputs import input_parts
from microgrid.scene.inference.neurons import Operand
from microgrid.scene.inference.statements import among
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, members_of

_MOST_PRODUCTS = 3  # of a longer sum, the last of these is a dot of all the remaining terms
_MOST_VECTORS = 4  # boxes for the inputs of that dot


def lone_dot(graph: Graph, item: Item) -> Value | None:
    """Return the item's node if it has only one and that node is a dot, and otherwise None."""
    node, *others = members_of(item)
    definition = graph.definition(node)
    return node if not others and definition.op is ops.dot and definition.operands[1:] else None


def inside_dot(structure: Structure, dot: Value) -> tuple[Cut, Structure]:
    """Open a `dot` node, w·x + b, into boxes for its inputs, its products and their sum.

    Return that cut, and a copy of the structure that has new nodes for the products.
    """
    total, terms = _as_sum(structure.graph.definition(dot))
    structure = structure.on(structure.graph.with_terms(dot, total, terms))
    products = (x for term in terms if term.op is ops.mul for x in term.inputs)
    singles = dict.fromkeys(x for x in (*products, *total.inputs) if x not in terms)
    others = {x: terms[-1:] for x in terms[-1].inputs if x not in singles}
    given = [
        *(Part("input", [x], tensors=structure.split([x])) for x in singles),
        *input_parts(others, structure, _MOST_VECTORS, whole=False),
    ]
    return Cut("blocks", among(structure.graph, [*terms, dot], given)), structure


def _as_sum(dot: Value) -> tuple[Value, list[Value]]:
    """Rebuild a dot from new nodes, with the numbers that it took. Return the sum and its terms."""
    w, x, bias = ops.split_dot(list(zip(dot.operands, dot.operand_data)))
    shown = len(w) if len(w) <= _MOST_PRODUCTS else _MOST_PRODUCTS - 1
    terms = [_node(ops.mul, factors) for factors in zip(w[:shown], x)]
    if w[shown:]:
        terms.append(_node(ops.dot, [*w[shown:], *x[shown:], (0.0, 0.0)]))
    addends: list[Operand] = [(term, term.output) for term in terms]
    if isinstance(bias[0], Value) or bias[0]:
        addends.append(bias)
    return _node(ops.total, addends), terms


def _node(op: Op, operands: Sequence[Operand]) -> Value:
    """Make a node from operands with the numbers that they had, which may have changed since."""
    given, numbers = zip(*operands)
    nodes = tuple(x if isinstance(x, Value) else None for x in given)
    node: Value = new_node(op, nodes, None, numbers, None)
    node.block = None  # even if the view is made under `record`
    return node
