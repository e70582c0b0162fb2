"""Grouping the inputs of a scene of blocks into boxes: whole arrays, rows, parts, and numbers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence, Set
from itertools import groupby

from microgrid.engine import Value
from microgrid.scene.catalogue import Catalogue
from microgrid.scene.graph import in_order
from microgrid.scene.grouping import grouped
from microgrid.scene.labels import Labels
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part

_MOST_INPUTS = 14  # boxes, where there is room for more
_FEW_UNNAMED = 2

Users = Mapping[Value, Set[Item]]


def input_parts(
    users: Users, catalogue: Catalogue, labels: Labels, room: int, whole: bool
) -> list[Part]:
    """Group input nodes into at most `room` boxes. `users` has the items that use each node.

    With `whole`, an array shows its unused entries too.
    """
    groups = defaultdict[Hashable, list[Value]](list)
    for node in in_order(users):
        if (owner := catalogue.owner_of(node)) is not None:
            groups[owner].append(node)
        elif not _is_constant_of_its_user(node, users[node]):
            groups[frozenset(users[node])].append(node)
    found: list[list[Value]] = []
    for key, nodes in groups.items():
        few = isinstance(key, frozenset) and len(nodes) <= _FEW_UNNAMED
        found += [[node] for node in nodes] if few else [nodes]
    room = max(min(room, _MOST_INPUTS), 1)
    for key, nodes in groups.items() if whole else ():
        rows = _rows(key, users) if isinstance(key, Tensor) else []
        if 1 < len(rows) <= room - len(found) + 1:
            place = next(i for i, group in enumerate(found) if group is nodes)
            found[place : place + 1] = rows

    def by_users(nodes: list[Value]) -> Hashable:
        return frozenset(user for node in nodes for user in users[node])

    def by_variable(nodes: list[Value]) -> Hashable:
        return labels[nodes[0]].partition("[")[0] or id(nodes)  # keys[0] goes with keys[1]

    for likeness in (by_variable, by_users):
        found = _joined(found, likeness, room)
    if len(found) > room:
        found[room - 1 :] = [[node for nodes in found[room - 1 :] for node in nodes]]
    return [_as_item(nodes, catalogue, users.keys() if whole else ()) for nodes in found]


def _as_item(nodes: list[Value], catalogue: Catalogue, used: Collection[Value]) -> Part:
    """Return the input box for these nodes, as a `Part` with their tensors.

    An array is shown whole if the nodes include all of its entries that are in `used`.
    """
    tensors, inside = catalogue.split(nodes), set(nodes)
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

    Return [] unless every row is used, and no item uses more than one run.
    """
    if len(tensor.places) < tensor.nodes.size:
        return []
    rows = tensor.nodes.reshape(len(tensor.nodes), -1).tolist()
    row_users = [frozenset(user for x in row for user in users.get(x, ())) for row in rows]
    runs = [list(run) for _, run in groupby(zip(row_users, rows), key=lambda pair: pair[0])]
    is_shared = sum(len(run[0][0]) for run in runs) > len(frozenset().union(*row_users))
    if is_shared or not all(row_users):
        return []
    return [[x for _, row in run for x in row] for run in runs]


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
            family[:] = [[node for nodes in family for node in nodes]]
    return [nodes for family in alike.values() for nodes in family]


def plain_operands(item: Item) -> Iterator[Part]:
    """Yield a "constant" part for each array of plain numbers that an item takes as input."""
    if not isinstance(item, Part):
        return
    if item.block and item.kind in ("array", "layer", "neuron"):
        for entries in item.block.inputs:
            if entries and entries.shape and all(node is None for node in entries.nodes):
                is_sample = item.kind != "array" or item.block.name == "matmul"
                label = "c" if not is_sample else "x" if len(entries.shape) == 1 else "X"
                yield _constant(label, entries.numbers, entries.shape)
    elif item.kind in ("layer", "neuron"):
        sample = item.units[0].inputs
        numbers = [x for x in sample if isinstance(x, float)]
        if len(numbers) == len(sample):
            yield _constant("x", numbers, (len(sample),))
    elif item.kind in ("statement", "line"):
        for child in item.children:
            yield from plain_operands(child)


def _constant(label: str, numbers: Sequence[float], shape: tuple[int, ...]) -> Part:
    return Part("constant", tensors=[Tensor.of_operands(label, numbers, shape, {})])
