"""Grouping the inputs of a scene of blocks into boxes: whole arrays, rows, parts, and numbers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Set
from itertools import chain, groupby

import numpy as np

from microgrid.engine import Value
from microgrid.scene.graph import in_order
from microgrid.scene.grouping import grouped
from microgrid.scene.structure import Structure
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part, block_of

_MOST_INPUTS = 14  # boxes, where there is room for more
_FEW_UNNAMED = 2

Users = Mapping[Value, Set[Item]]


def input_parts(users: Users, structure: Structure, room: int, whole: bool) -> list[Part]:
    """Group input nodes into at most `room` boxes. `users` has the items that use each node.

    With `whole`, an array shows its unused entries too.
    """
    room = max(min(room, _MOST_INPUTS), 1)
    groups = defaultdict[Hashable, list[Value]](list)
    for node in in_order(users):
        if (owner := structure.owner_of(node)) is not None:
            groups[owner].append(node)
        elif not _is_constant_of_its_user(node, users[node]):
            groups[frozenset(users[node])].append(node)
    found: list[list[Value]] = []
    spare = room - len(groups)
    for key, nodes in groups.items():
        pieces = []
        if whole and isinstance(key, Tensor) and len(nodes) == key.nodes.size:
            pieces = _rows(key, users)
        elif isinstance(key, frozenset) and len(nodes) <= _FEW_UNNAMED:
            pieces = [[node] for node in nodes]
        if not 1 < len(pieces) <= spare + 1:
            pieces = [nodes]
        found += pieces
        spare -= len(pieces) - 1

    def by_users(nodes: list[Value]) -> Hashable:
        return frozenset(user for node in nodes for user in users[node])

    def by_variable(nodes: list[Value]) -> Hashable:
        return structure.labels[nodes[0]].partition("[")[0] or id(nodes)  # keys[0] with keys[1]

    for likeness in (by_variable, by_users):
        found = _joined(found, likeness, room)
    if len(found) > room:
        found[room - 1 :] = [list(chain(*found[room - 1 :]))]
    return [_as_item(nodes, structure, users if whole else ()) for nodes in found]


def _as_item(nodes: list[Value], structure: Structure, used: Collection[Value]) -> Part:
    """Return the input box for these nodes, as a `Part` with their tensors.

    An array is shown whole if the nodes include all of its entries that are in `used`.
    """
    tensors, inside = structure.split(nodes), set(nodes)
    for i, tensor in enumerate(tensors if used else ()):
        if tensor.whole and all(x in inside or x not in used for x in tensor.whole.places):
            tensors[i] = tensor.whole
    return Part("input", list(nodes), tensors=tensors)


def _is_constant_of_its_user(leaf: Value, users: Set[Item]) -> bool:
    """Check whether a leaf was made inside its only user, like a gate's Value(1)."""
    user, *others = users or [None]
    if leaf.op or others or leaf.block is None or not isinstance(user, Part):
        return False
    return user.block in leaf.block.lineage()


def _rows(tensor: Tensor, users: Users) -> list[list[Value]]:
    """Split a tensor into runs of rows that have the same users, and return each run's nodes.

    Return [] if an item uses more than one run.
    """
    rows = tensor.nodes.reshape(len(tensor.nodes), -1).tolist()
    alike = groupby(rows, lambda row: {user for x in row for user in users[x]})
    used_by, runs = zip(*((items, list(chain(*run))) for items, run in alike))
    is_shared = sum(map(len, used_by)) > len(set(chain(*used_by)))
    return [] if is_shared else list(runs)


def _joined(
    groups: list[list[Value]], likeness: Callable[[list[Value]], Hashable], room: int
) -> list[list[Value]]:
    """Return the groups with those of equal `likeness` joined, to bring their number to `room`.

    The largest families are joined first. More than `room` may remain.
    """
    alike = grouped(groups, likeness)
    surplus = len(groups) - room
    for family in sorted(alike.values(), key=len, reverse=True):
        if surplus > 0:
            surplus -= len(family) - 1
            family[:] = [list(chain(*family))]
    return list(chain(*alike.values()))


def plain_operands(item: Item) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each array of plain numbers that an item takes as input, with its usual name."""
    block = block_of(item)
    if block and block.kind in ("array", "layer", "neuron"):
        is_sample = block.kind != "array" or block.name == "matmul"
        for nodes, numbers, shape in filter(None, block.inputs):
            if shape and all(node is None for node in nodes):
                label = "c" if not is_sample else "X" if shape[1:] else "x"
                yield label, np.reshape(numbers, shape)
    elif isinstance(item, Part) and item.kind in ("statement", "line"):
        for child in item.children:
            yield from plain_operands(child)
    elif isinstance(item, Part) and item.kind in ("layer", "neuron"):  # written by hand
        sample = item.units[0].inputs
        if all(isinstance(x, float) for x in sample):
            yield "x", np.array(sample)
