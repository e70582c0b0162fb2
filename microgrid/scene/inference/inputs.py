"""Grouping the inputs of a scene of blocks into boxes: whole arrays, rows, parts, and numbers."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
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

Users = Mapping[Value, Sequence[Item]]


def input_parts(users: Users, structure: Structure, room: int, whole: bool) -> list[Part]:
    """Group input nodes into at most `room` boxes. `users` has the items that use each node.

    `whole` is for the scene of the whole graph, where an array's rows get boxes of their own if
    different items use them. Without it, a lone entry is shown apart from its array.
    """

    def owner(node: Value) -> Hashable:
        """Return a node's array, or itself if it has a name, or else its users."""
        found = structure.owner_of(node)
        return tuple(users[node]) if found is None else found

    def by_variable(nodes: list[Value]) -> Hashable:
        first = nodes[0]
        return structure.labels[first].partition("[")[0] or owner(first)  # keys[0] with keys[1]

    def by_users(nodes: list[Value]) -> Hashable:
        return frozenset(user for node in nodes for user in users[node])

    found: list[list[Value]] = []
    for key, nodes in grouped(in_order(users), owner).items():
        if isinstance(key, tuple):
            loose = [x for x in nodes if not _is_constant_of_its_user(x, key)]
            found += [loose] if len(loose) > _FEW_UNNAMED else [[x] for x in loose]
        elif whole and isinstance(key, Tensor) and len(nodes) == key.nodes.size:
            found += _rows(key, users) or [nodes]
        else:
            found.append(nodes)
    room = max(min(room, _MOST_INPUTS), 1)
    found = _joined(_joined(found, by_variable, room), by_users, room)
    if len(found) > room:
        found[room - 1 :] = [list(chain(*found[room - 1 :]))]
    return [
        Part("input", [*nodes], tensors=structure.split(nodes, nodes if whole or nodes[1:] else ()))
        for nodes in found
    ]


def _is_constant_of_its_user(leaf: Value, users: Sequence[Item]) -> bool:
    """Check whether a leaf was made inside its only user, like a gate's Value(1)."""
    if leaf.op or not leaf.block or len(users) != 1:
        return False
    return block_of(users[0]) in leaf.block.lineage()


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

    The largest families are joined first, and of two that tie, the later. More than `room` groups
    may remain.
    """
    alike = grouped(groups, likeness)
    surplus = len(groups) - room
    for family in sorted(alike.values(), key=len)[::-1]:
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
