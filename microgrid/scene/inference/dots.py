"""The inside of one entry of a matrix product: single weights times single inputs, and their sum.

The engine makes w·x + b as one node, a `dot`. A view of its inside adds a node for each product
to its own copy of the graph.
"""

from microgrid import ops
from microgrid.core.node import new_node, weighted_sum
from microgrid.engine import Value
from microgrid.scene.cuts import Cut, after_inputs
from microgrid.scene.graph import Graph
from microgrid.scene.inference.inputs import input_parts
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
    steps = {x: structure.graph.inputs[x] for x in (*terms, dot)}
    factors = (x for step in steps if step.op is not ops.dot or step is dot for x in steps[step])
    singles = dict.fromkeys(x for x in factors if x not in steps)
    others = {x: {terms[-1]} for x in terms[-1].inputs if x not in singles}
    given = [
        *(Part("input", [x], tensors=structure.split([x])) for x in singles),
        *input_parts(others, structure, _MOST_VECTORS, whole=False),
    ]
    return Cut("blocks", after_inputs(given, steps)), structure


def _as_sum(dot: Value) -> tuple[Value, list[Value]]:
    """Rebuild a dot from new nodes, with the numbers that it took. Return the sum and its terms."""
    nodes = [x if isinstance(x, Value) else None for x in dot.operands]
    (w, x, b), (w_data, x_data, b_data) = ops.split_dot(nodes), ops.split_dot(dot.operand_data)
    shown = len(w) if len(w) <= _MOST_PRODUCTS else _MOST_PRODUCTS - 1
    terms = [new_node(ops.mul, w[i], x[i], w_data[i], x_data[i]) for i in range(shown)]
    if shown < len(w):
        weights = (*w[shown:], None), (*w_data[shown:], 0.0)
        terms.append(weighted_sum(weights, ((*x[shown:], None), (*x_data[shown:], 1.0))))
    addends = [(term, term.output) for term in terms]
    if b is not None or b_data:
        addends.append((b, b_data))
    operands, numbers = zip(*addends)
    total = new_node(ops.total, operands, None, numbers, None)
    for node in (*terms, total):
        node.block = None  # even if the view is made under `record`
    return total, terms
