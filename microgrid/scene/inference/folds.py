"""Folding a graph that is too large to read.

A *head* stays open from the inputs onward, a *tail* stays open from the output back, and the middle
goes into a few folds. The head holds all its own inputs and the tail all its own users, so no fold
can make a cycle. A long sum ends the tail, and its first term can then be the head: one sample
stands for the batch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.cuts import Cut, contracted, starting_with
from microgrid.scene.grouping import grouped
from microgrid.scene.inference.repeats import longest_repeat
from microgrid.scene.labels import Labels
from microgrid.scene.tree import Item, Part, kind_of, last_serial, unit_of
from microgrid.symbolic.text import counted, printable

_LONG_SUM = 3  # terms
_TAIL = 5  # ops
_LEAVES = 8  # shown beside those of the head
_GROUPS = 4
_WORTH_RETRYING = 1_000  # ops; each try at a fold takes a pass over them all


class _TailBox(NamedTuple):
    """One box of the tail: a single item, or the additions of a long sum with its `terms`."""

    items: list[Item]
    terms: set[Item]


class Folding:
    """The ways to fold one cut. From most shown to least: `first_term`, `ends` and `least`."""

    def __init__(self, cut: Cut, labels: Labels) -> None:
        self.cut, self.inputs, self.labels = cut, cut.inputs, labels
        self.uses = Counter(chain.from_iterable(self.inputs.values()))
        self.leaves = [item for item in self.inputs if _is_leaf(item)]
        self.steps = [item for item in self.inputs if not _is_leaf(item)]

    def first_term(self, most: int) -> Cut | None:
        """Return a cut that shows the first sample of a long sum, and folds the other samples.

        Return None if there is no such sum, or if that sample has more than `most` items.
        """
        tail = self._tail(_TAIL)
        terms = sorted((x for box in tail for x in box.terms if not _is_leaf(x)), key=last_serial)
        head, seen = set[Item](), set[object]()
        # A sample with several outputs has a term for each. It ends where a neuron repeats.
        for term in terms[: 1 if self.cut.level == "ops" else None]:
            more = self._ancestors(term, head, most)
            neurons = {unit.neuron for unit in filter(None, map(unit_of, more))}
            is_of_sample = self.cut.level == "ops" or (neurons and seen.isdisjoint(neurons))
            if len(more) > most or not is_of_sample:
                break
            head |= more
            seen |= neurons
        return self._fold(head, tail, _LEAVES) if 0 < len(head) <= most else None

    def _ancestors(self, last: Item, known: set[Item], most: int) -> set[Item]:
        """Return the item `last` and its ancestors that are not in `known`.

        The search stops early, with a partial set, once it has more than `most` items.
        """
        found, queue = {last}, [last]
        while queue and len(found) <= most:
            new = set(self.inputs[queue.pop()]) - found - known
            found |= new
            queue += new
        return found

    def ends(self) -> Iterator[Cut]:
        """Yield cuts that show only the first and last few ops, or one turn of a short loop."""
        quarter = len(self.steps) // 4
        turn = _period([_symbol(item) for item in self.steps[quarter:][: min(2 * quarter, 600)]])
        if 0 < turn <= _TAIL:
            first = max(turn, 2)
            yield self._ends(first, first + (len(self.steps) - 2 * first) % turn)
        elif len(self.steps) <= _WORTH_RETRYING:
            yield from (
                self._ends(size, size) for size in (16, 10, 6) if 2 * size < len(self.steps)
            )
        yield self._ends(3, 3)

    def _ends(self, first: int, last: int) -> Cut:
        tail, head = self._tail(last), set[Item]()
        taken = set(chain.from_iterable(box.items for box in tail))
        for item in self.steps[:first]:
            if item in taken or len(self.inputs[item]) > _LEAVES:
                break
            head.update([item, *self.inputs[item]])
        return self._fold(head, tail, max(_LEAVES, last))

    def least(self) -> Cut:
        """Return the cut that shows just the last op and folds the rest, which always fits."""
        return self._fold(set(), self._tail(1), _LONG_SUM)

    def _tail(self, size: int) -> list[_TailBox]:
        """Return up to `size` boxes from the output back.

        An op joins only after all its users have.
        """
        tail: list[_TailBox] = []
        ready, seen = self.steps[-1:], Counter[Item]()
        while ready and len(tail) < size:
            ready.sort(key=last_serial)
            tail.append(box := self._tail_box(ready.pop()))
            if not box.terms:
                inputs = self.inputs[box.items[0]]
                seen.update(inputs)
                ready += [x for x in set(inputs) if seen[x] == self.uses[x] and not _is_leaf(x)]
        return tail

    def _tail_box(self, last: Item) -> _TailBox:
        """Return the box that ends at `last`: a long sum's run of + and −, or just that item."""
        run = [last]
        while _adds(run[-1]) and (earlier := self._partial_sums(run[-1])):
            run.append(earlier[0])
        terms = {x for item in run for x in self.inputs[item]}.difference(run)
        if len(terms) < _LONG_SUM or not isinstance(last, Value):
            return _TailBox([last], set())
        return _TailBox(run[::-1], terms)

    def _partial_sums(self, addition: Item) -> list[Item]:
        """Return the inputs of an addition that are additions too, and have no other use."""
        return [x for x in self.inputs[addition] if _adds(x) and self.uses[x] == 1]

    def _fold(self, head: set[Item], tail: list[_TailBox], leaves: int) -> Cut:
        """Return a cut that shows the `head` and `tail` of the graph, and folds what lies between.

        About `leaves` more inputs, at most, stay in view.
        """
        head = head | self._leaves_to_show(head, tail, leaves)
        shown = head.union(*(box.items for box in tail))
        middle = [item for item in self.inputs if item not in shown]
        groups = self._split(middle, tail)
        folds = [_describe(items, tail) for items in groups if len(items) > 1]
        sums = [Part("sum", box.items, operation="Σ") for box in tail if len(box.items) > 1]
        order = chain(filter(head.__contains__, self.inputs), *groups)
        notes = [f"Folded: {'; '.join(x.operation for x in folds)}."] if folds else []
        inputs = contracted(starting_with(order, self.inputs), folds + sums)
        return Cut(self.cut.level, inputs, notes)

    def _leaves_to_show(self, head: set[Item], tail: list[_TailBox], most: int) -> set[Item]:
        """Return up to about `most` inputs, beyond those in `head`, to leave out of the folds.

        That is all of them if they are few, or else those that the tail uses, or named or shared
        ones.
        """
        others = [leaf for leaf in self.leaves if leaf not in head]
        if len(others) <= most // 2:
            return set(others)
        of_tail = {x for box in tail if not box.terms for x in self.inputs[box.items[0]]}
        near = [leaf for leaf in others if leaf in of_tail]
        shared = [leaf for leaf in others if self.uses[leaf] > 1 and isinstance(leaf, Value)]
        named = [leaf for leaf in others if isinstance(leaf, Value) and self.labels[leaf]]
        chosen: set[Item] = set()
        for kind in (near, named, shared):
            if len(chosen.union(kind)) <= most:
                chosen.update(kind)
        return chosen if head or chosen else set((named or others)[:_LONG_SUM])

    def _split(self, middle: list[Item], tail: list[_TailBox]) -> list[list[Item]]:
        """Group the items to be folded by which long sums they feed, such as a batch and a penalty.

        They stay one group if `tail` has fewer than two sums, or there would be too many groups.
        """
        if sum(bool(box.terms) for box in tail) < 2:
            return [middle]
        feeds: dict[Item, int] = defaultdict(int)  # a bit for each long sum, and one for the rest
        for i, box in enumerate(tail, 1):
            for x in box.terms or self.inputs[box.items[0]]:
                feeds[x] |= 1 << i if box.terms else 1
        for item in reversed(middle):
            for x in self.inputs[item]:
                feeds[x] |= feeds[item]
        groups = grouped(middle, feeds.__getitem__)
        if len(groups) > _GROUPS:
            return [middle]
        return [groups[bits] for bits in sorted(groups, key=lambda bits: -bits.bit_count())]


def _describe(items: list[Item], tail: list[_TailBox]) -> Part:
    """Make a fold of these items, with a caption such as "98 more terms"."""
    steps = [item for item in items if not _is_leaf(item)]
    symbols = list(map(_symbol, steps))
    kinds = Counter(map(kind_of, steps))
    kinds["op"] += kinds.pop("fold", 0)
    kinds["input"] = len(items) - len(symbols)
    holds = [counted(count, kind) for kind, count in kinds.items() if count]
    inside = set(items)
    terms = max((box.terms for box in tail), key=lambda terms: len(inside & terms))
    count = len(inside & terms)
    if symbols and count >= max(2, len(terms) / 2):
        holds.insert(0, counted(count, "more term" if count < len(terms) else "term"))
    elif (turn := _period(symbols)) and (turn > 1 or kinds["op"]):
        about = "about " if len(symbols) % turn else ""
        turns = about + counted(len(symbols) // turn, "turn")
        spelt = printable(" ".join(symbols[:turn]))
        holds.insert(1, f"{turns} of {spelt if len(spelt) <= 16 else counted(turn, 'op')}")
    return Part("fold", items, operation=holds[0], holds=holds[1:])


def _period(symbols: Sequence[str]) -> int:
    """Return the length of the pattern that the whole list repeats, or 0 if there is none."""
    repeat = longest_repeat(symbols)
    return repeat.turn if repeat.length == len(symbols) else 0


def _is_leaf(item: Item) -> bool:
    return item.op is None if isinstance(item, Value) else item.kind == "constant"


def _adds(item: Item) -> bool:
    return isinstance(item, Value) and item.op in (ops.add, ops.sub)


def _symbol(item: Item) -> str:
    if isinstance(item, Part):
        return item.kind
    return item.op.symbol if item.op else ""
