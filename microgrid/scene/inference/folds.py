"""Folding a graph that is too large to read.

A *head* stays open from the inputs onward, a *tail* stays open from the output back, and the middle
goes into a few folds. The head holds all its own inputs and the tail all its own users, so no fold
can make a cycle. A long sum ends the tail, and its first term can then be the head: one sample
stands for the batch.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain, filterfalse, islice
from typing import NamedTuple

from microgrid.engine import Value
from microgrid.scene.cuts import Cut, contracted
from microgrid.scene.graph import ancestors
from microgrid.scene.grouping import grouped
from microgrid.scene.inference.repeats import longest_repeat
from microgrid.scene.inference.runs import additions
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, kind_of, unit_of
from microgrid.symbolic.text import counted, printable

_LONG_SUM = 3  # terms
_TAIL = 5  # ops
_ENDS = (16, 10, 6)  # ops to try to show at each end
_LEAVES = 8  # shown beside those of the head
_MOST_FOLDS = 4
_WORTH_RETRYING = 1_000  # ops; each try at a fold takes a pass over them all


class _TailBox(NamedTuple):
    """One box of the tail: a single item, or the additions of a long sum with its `terms`."""

    items: list[Item]
    terms: set[Item]


class Folding:
    """The ways to fold one cut. From most shown to least: `first_term`, `ends` and `least`."""

    def __init__(self, cut: Cut, structure: Structure) -> None:
        self.level, self.inputs, self.structure = cut.level, cut.inputs, structure
        self.uses = Counter(chain.from_iterable(self.inputs.values()))
        sides = grouped(self.inputs, _is_leaf)
        self.leaves, self.steps = sides[True], sides[False]
        self.tail = list(islice(self._from_the_end(), max(_ENDS)))

    def _from_the_end(self) -> Iterator[_TailBox]:
        """Yield the boxes that may be in a tail. An op joins only after all its users have."""
        waiting = self.uses.copy()  # for each item, its uses that are not yet in the tail
        for last in filterfalse(waiting.get, reversed(self.steps)):
            run = additions(self.structure.graph, last, self.inputs.__contains__)
            terms = {x for item in run for x in self.inputs[item]}.difference(run)
            if len(terms) >= _LONG_SUM and isinstance(last, Value):
                yield _TailBox(run, terms)
            else:
                yield _TailBox([last], set())
                waiting.subtract(self.inputs[last])

    def first_term(self, most: int) -> Cut | None:
        """Return a cut that shows the first sample of a long sum, and folds the other samples.

        Return None if there is no such sum, or if that sample has more than `most` items.
        """
        terms = {x for box in self.tail[:_TAIL] for x in box.terms}
        head, seen = set[Item](), set[object]()
        # A sample with several outputs has a term for each. It ends where a neuron repeats.
        for term in filter(terms.__contains__, self.steps + self.leaves):
            more = self._behind([term], head)
            neurons = {unit.neuron for unit in filter(None, map(unit_of, more))}
            is_of_sample = not head if self.level == "ops" else neurons and seen.isdisjoint(neurons)
            if not is_of_sample:
                break
            head |= more
            seen |= neurons
        return self._fold(head, _TAIL) if 0 < len(head) <= most else None

    def _behind(self, items: Iterable[Item], known: Set[Item] = frozenset()) -> set[Item]:
        """Return these items and their ancestors, except for those `known` already."""
        return ancestors(items, lambda x: () if x in known else self.inputs[x]).keys() - known

    def ends(self) -> Iterator[Cut]:
        """Yield cuts that show only the first and last few ops, or one turn of a short loop."""
        count = len(self.steps)
        turn = _period(list(map(_symbol, self.steps[count // 4 :][: min(count // 2, 600)])))
        if 0 < turn <= _TAIL:
            first = max(turn, 2)
            yield self._ends(first, first + (count - 2 * first) % turn)
        else:
            yield from (self._ends(n, n) for n in _ENDS if 2 * n < count <= _WORTH_RETRYING)
        yield self._ends(3, 3)

    def _ends(self, first: int, last: int) -> Cut:
        head, taken = set[Item](), {x for box in self.tail[:last] for x in box.items}
        for item in self.steps[:first]:
            if item in taken or len(self.inputs[item]) > _LEAVES:
                break
            head.update([item, *self.inputs[item]])
        return self._fold(head, last, max(_LEAVES, last))

    def least(self) -> Cut:
        """Return the cut that shows just the last op and folds the rest, which always fits."""
        return self._fold(set(), 1, _LONG_SUM)

    def _fold(self, head: set[Item], last: int, leaves: int = _LEAVES) -> Cut:
        """Return a cut that shows the `head` and the `last` few boxes, and folds what lies between.

        Up to `leaves` more inputs stay in view.
        """
        tail = self.tail[:last]
        head = head | self._leaves_to_show(head, tail, leaves)
        shown = head.union(*(box.items for box in tail))
        groups = [[item for item in self.inputs if item not in shown]]
        if len(long_sums := [box.terms for box in tail if box.terms]) > 1:
            # A batch and a penalty fold apart, and what feeds them both makes a third fold.
            behind = list(map(self._behind, long_sums))
            apart = grouped(groups[0], lambda x: tuple(x in y for y in behind))
            if len(apart) <= _MOST_FOLDS:
                groups = list(apart.values())
        folds = [_describe(items, tail) for items in groups if len(items) > 1]
        sums = [Part("sum", box.items, operation="Σ") for box in tail if len(box.items) > 1]
        order = chain(filter(head.__contains__, self.inputs), *groups)
        notes = [f"Folded: {'; '.join(x.operation for x in folds)}."] if folds else []
        return Cut(self.level, contracted(self.inputs, folds + sums, order), notes)

    def _leaves_to_show(self, head: set[Item], tail: list[_TailBox], most: int) -> set[Item]:
        """Return up to `most` inputs, beyond those in `head`, to leave out of the folds.

        Those that the tail uses come first, then the named ones, then the shared ones. Each kind
        is shown in full or not at all.
        """
        others = set(self.leaves) - head
        near = {x for box in tail if not box.terms for x in self.inputs[box.items[0]]} & others
        nodes = [x for x in others if isinstance(x, Value)]
        named = filter(self.structure.labels.__getitem__, nodes)
        shared = (x for x in nodes if self.uses[x] > 1)
        chosen: set[Item] = set()
        for kind in (near, named, shared):
            if len(wider := chosen.union(kind)) <= most:
                chosen = wider
        return chosen


def _describe(items: list[Item], tail: list[_TailBox]) -> Part:
    """Make a fold of these items, with a caption such as "98 more terms"."""
    steps = list(filterfalse(_is_leaf, items))
    kinds = Counter(x if x in ("neuron", "layer") else "op" for x in map(kind_of, steps))
    kinds["input"] = len(items) - len(steps)
    holds = [counted(count, kind) for kind, count in kinds.items() if count]
    inside = set(items)
    count, terms = max((len(box.terms & inside), len(box.terms)) for box in tail)
    symbols = list(map(_symbol, steps))
    if steps and count >= max(2, terms / 2):
        holds.insert(0, counted(count, "more term" if count < terms else "term"))
    elif (turn := _period(symbols)) and (turn > 1 or kinds["op"]):
        about = "about " if len(steps) % turn else ""
        turns = about + counted(len(steps) // turn, "turn")
        spelt = printable(" ".join(symbols[:turn]))
        holds.insert(1, f"{turns} of {spelt if len(spelt) <= 16 else counted(turn, 'op')}")
    return Part("fold", items, operation=holds[0], holds=holds[1:])


def _period(symbols: Sequence[str]) -> int:
    """Return the length of the pattern that the whole list repeats, or 0 if there is none."""
    repeat = longest_repeat(symbols)
    return repeat.turn if repeat.length == len(symbols) else 0


def _is_leaf(item: Item) -> bool:
    return item.op is None if isinstance(item, Value) else item.kind == "constant"


def _symbol(item: Item) -> str:
    if isinstance(item, Part):
        return item.kind
    return item.op.symbol if item.op else ""
