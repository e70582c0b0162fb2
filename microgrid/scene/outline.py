"""The tree as detail="blocks" walks it: what shows at the top, and what each box opens into."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from microgrid.scene.cuts import Cut, with_constants
from microgrid.scene.grouping import collated
from microgrid.scene.inference.inputs import input_parts, plain_operands
from microgrid.scene.inference.runs import MOST_STEPS, independent_runs, shortened
from microgrid.scene.inference.statements import Statements, among
from microgrid.scene.structure import Structure
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part, block_of, kind_of, members_of, neuron_part, replaced

MOST_BOXES = 25  # at one level
_MOST_SIDE_BY_SIDE = 12  # steps, of which none uses another
_FEW_OPS = 10  # a statement of no more opens straight into its ops
_FEW_LINES = 8  # a loop with no more in all shows them, and not its turns


class Outline:
    """The hierarchy of boxes for `detail="blocks"`: the `top` level, and each box's `inside`."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.graph, self.labels = structure, structure.graph, structure.labels
        self._statements = Statements(structure)
        self.inside = cache(self._inside)  # so that a box always opens into the same parts

    @cached_property
    def top(self) -> list[Item]:
        """The items that show before any box is opened, apart from the inputs."""
        items = _unwrapped(self.structure.tree.top)
        while len(items) == 1 and isinstance(items[0], Part) and _only_calls(items[0]):
            items = _unwrapped(items[0].children)
        return self._shortened(self._as_statements(items), keep_ends=True)

    def _inside(self, part: Part) -> list[Item]:
        """Return the items that a part opens into."""
        items = _unwrapped(part.children)
        while len(items) == 1 and isinstance(items[0], Part):
            part, items = items[0], _unwrapped(items[0].children)
        is_code = part.kind in ("call", "turn", "gate")
        if is_code and len(lines := self._as_statements(items)) > 1:
            items = lines
        elif len(items) > _FEW_OPS and part.kind != "run":
            items = self._statements.within(items)
        if part.kind == "array" and len(items) > MOST_STEPS:
            items = independent_runs(among(self.graph, items))
        return self._shortened(items, keep_ends=part.kind != "run")

    def _shortened(self, items: Sequence[Item], keep_ends: bool) -> list[Item]:
        uses = among(self.graph, items)
        most = MOST_STEPS if any(uses.values()) else _MOST_SIDE_BY_SIDE
        return shortened(list(uses), self._statements.is_named, self.likeness, keep_ends, most)

    def likeness(self, item: Item) -> Hashable:
        """Return a key that is equal for the boxes that one line of a loop makes on each turn."""
        last = members_of(item)[-1]
        if block := block_of(item):
            name = "" if block.kind == "turn" else block.name
            return block.kind, getattr(block.detail, "text", "") or name
        return self.labels[last], self.graph.definition(last).op

    def _as_statements(self, items: Sequence[Item]) -> list[Item]:
        """Return the items grouped into hand-written neurons and layers, and into statements."""
        loose, found = set(items), []
        for units in self.structure.network.layer_uses():
            if not units[0].recorded and all(loose.issuperset(unit.members) for unit in units):
                neurons = list(map(neuron_part, units))
                found.append(Part("layer", list(neurons)) if neurons[1:] else neurons[0])
        return self._statements.of(replaced(items, found))

    def cut(self, focus: Part | None = None, opened: Collection[Item] = ()) -> Cut:
        """Return the cut of the whole graph or of `focus`'s inside, with these parts opened."""
        level = self.top if focus is None else self.inside(focus)
        steps = list(self._opened(level, opened))
        inside, inputs = {node for step in steps for node in members_of(step)}, self.graph.inputs
        users = collated(
            (x, step)
            for step in steps
            for x in {x for node in members_of(step) for x in inputs[node]} - inside
        )
        if focus is None:
            users |= {x: users[x] for x in self.graph.outputs if x.op is None}
        shared: dict[Hashable, Part] = {}
        constants = {step: self._constants(step, shared) for step in steps}
        room = MOST_BOXES - len(level) - len(shared)
        given = input_parts(users, self.structure, room, whole=focus is None)
        items = among(self.graph, steps, given)
        return Cut("blocks", with_constants(items, lambda item: constants.get(item, ())))

    def _constants(self, step: Item, shared: dict[Hashable, Part]) -> list[Part]:
        """Return a part for each array of plain numbers that a step takes, named as its lines do.

        One that NumPy derived, such as 1 − y, is replaced by the named array y itself. Equal arrays
        are one part, which is kept in `shared`.
        """
        found = []
        for usual, numbers in plain_operands(step):
            lines = self.graph.blocks_around(*members_of(step))
            name, base, _ = self.labels.origin_of(numbers, lines)
            label = name or usual + "′" * (usual in self.labels.constant_names)
            part = Part("constant", tensors=[Tensor(label, np.full(base.shape, None), base)])
            found.append(shared.setdefault((base.shape, base.tobytes()), part))
        return list(dict.fromkeys(found))

    def _opened(self, items: Sequence[Item], opened: Collection[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Part) and item in opened:
                yield from self._opened(self.inside(item), opened)
            else:
                yield item


def _unwrapped(items: Sequence[Item]) -> list[Item]:
    """Return the items with each mere wrapper replaced by its children.

    Wrappers are `record` blocks, whole networks, and the turns of a loop that has few lines.
    """
    found: list[Item] = []
    lines = sum(len(x.children) if isinstance(x, Part) and x.kind == "turn" else 1 for x in items)
    skipped = {"record", "network"}
    if lines <= _FEW_LINES or lines == len(items):
        skipped.add("turn")
    for item in items:
        if isinstance(item, Part) and item.kind in skipped:
            found += _unwrapped(item.children)
        else:
            found.append(item)
    return found


def _only_calls(part: Part) -> bool:
    """Check whether a part merely wraps the user's structure, as a call of the whole model does."""
    kinds = list(map(kind_of, part.children))
    is_one_step = set(kinds) <= {"op", "array"} or kinds in (["neuron"], ["layer"], ["gate"])
    return part.kind in ("call", "turn") or (part.kind == "line" and not is_one_step)
