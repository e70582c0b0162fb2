"""Folding a graph that is too large to read.

Every fold has one shape. A *head* stays open from the inputs onward, a *tail* stays open from the
output back, and the middle goes into a few groups. The head holds all its own inputs and the tail
all its own users, so no fold can make a cycle. A long sum, or *fan*, ends the tail, and its first
term is then the head: one sample stands for the batch.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from microgrid import ops
from microgrid.engine import Value
from microgrid.viz.parts import Cluster, Part, Partition, gather, merged
from microgrid.viz.text import counted, printable

_FAN = 3  # terms
_TAIL = 5  # ops
_LONGEST_TERM = 60  # parts
_LONGEST_TURN = 100  # ops
_LEAVES = 8  # shown beside those of the head
_GROUPS = 4


class _Block:
    """One box of the tail. Only a fan has terms."""

    def __init__(self, parts: list[Part], terms: list[Part]) -> None:
        self.parts, self.terms = parts, terms

    def as_part(self) -> Part:
        if len(self.parts) == 1:
            return self.parts[0]
        cluster = gather(self.parts)
        cluster.operation = "Σ"
        return cluster


class Folder:
    """The folds of one partition, from the one that shows most to the one that shows least."""

    def __init__(self, partition: Partition, is_named: Callable[[Value], object]) -> None:
        self.partition, self.inputs, self.is_named = partition, partition.inputs, is_named
        self.uses = Counter(chain.from_iterable(self.inputs.values()))
        self.leaves = [part for part in self.inputs if _is_leaf(part)]
        self.steps = [part for part in self.inputs if not _is_leaf(part)]

    def first_term(self) -> Partition | None:
        """One term of the sum in full. None if there is no sum, or the term is too large."""
        tail = self._tail(_TAIL)
        terms = [x for block in tail for x in block.terms if not _is_leaf(x)]
        if not terms:
            return None
        head = [min(terms, key=_serial)]
        for part in head:
            head += [x for x in dict.fromkeys(self.inputs[part]) if x not in head]
            if len(head) > _LONGEST_TERM:
                return None
        return self._fold(set(head), tail, _LEAVES)

    def ends(self) -> Partition:
        """The first and the last few ops: whole turns, if the graph repeats a short one."""
        centre = len(self.steps) // 2
        turn = _period([_symbol(part) for part in self.steps[centre // 2 :][: min(centre, 600)]])
        first, last = 3, 3
        if 0 < turn <= _TAIL:
            first = max(turn, 2)
            last = first + (len(self.steps) - 2 * first) % turn
        tail, head = self._tail(last), set[Part]()
        taken = set(chain.from_iterable(block.parts for block in tail))
        for part in self.steps[:first]:
            if part in taken or len(head) + len(self.inputs[part]) > 2 * _LEAVES - first:
                break
            head.update([part, *self.inputs[part]])
        return self._fold(head, tail, _LEAVES)

    def least(self) -> Partition:
        """The output alone, which always fits."""
        return self._fold(set(), self._tail(1), _FAN)

    def _tail(self, size: int) -> list[_Block]:
        """The last ops, latest first. An op joins once all that use it have."""
        tail: list[_Block] = []
        ready, seen = self.steps[-1:], Counter[Part]()
        while ready and len(tail) < size:
            ready.sort(key=_serial)
            tail.append(block := self._block(ready.pop()))
            if not block.terms:
                inputs = self.inputs[block.parts[0]]
                seen.update(inputs)
                ready += [x for x in set(inputs) if seen[x] == self.uses[x] and not _is_leaf(x)]
        return tail

    def _block(self, last: Part) -> _Block:
        """A part by itself, or with the run of + and − that ends in it and adds up many terms."""
        run = [last]
        while _adds(run[-1]):
            earlier = [x for x in self.inputs[run[-1]] if _adds(x) and self.uses[x] == 1]
            if not earlier:
                break
            run.append(earlier[0])
        inside = set(run)
        run.reverse()
        terms = list({x: None for part in run for x in self.inputs[part] if x not in inside})
        if len(terms) < _FAN or not isinstance(last, Value):
            return _Block([last], [])
        return _Block(run, terms)

    def _fold(self, head: set[Part], tail: list[_Block], leaves: int) -> Partition:
        head = head | self._leaves_to_show(head, tail, leaves)
        shown = head.union(*(block.parts for block in tail))
        middle = [part for part in self.inputs if part not in shown]
        blocks: list[tuple[Part, Iterable[Part]]] = [(p, [p]) for p in self.inputs if p in head]
        folded = []
        for parts in self._split(middle, tail):
            if len(parts) == 1:
                blocks.append((parts[0], parts))
            else:
                blocks.append((group := _describe(parts, tail), parts))
                folded.append(group.operation)
        blocks += [(block.as_part(), block.parts) for block in reversed(tail)]
        notes = [f"Folded: {'; '.join(folded)}."] * bool(folded)
        return Partition(self.partition.level, merged(self.inputs, blocks), notes)

    def _leaves_to_show(self, head: set[Part], tail: list[_Block], most: int) -> set[Part]:
        """All the other leaves if they are few. Else the tail's, and the shared or named ones."""
        others = [leaf for leaf in self.leaves if leaf not in head]
        if len(others) <= most // 2:
            return set(others)
        of_tail = {x for block in tail if not block.terms for x in self.inputs[block.parts[0]]}
        near = [leaf for leaf in others if leaf in of_tail]
        shared = [leaf for leaf in others if self.uses[leaf] > 1 and isinstance(leaf, Value)]
        named = [leaf for leaf in others if isinstance(leaf, Value) and self.is_named(leaf)]
        chosen: set[Part] = set()
        for kind in (near, named, shared):
            if len(chosen.union(kind)) <= most:
                chosen.update(kind)
        return chosen if head or chosen else set((named or others)[:_FAN])

    def _split(self, middle: list[Part], tail: list[_Block]) -> list[list[Part]]:
        """Keep apart what feeds different fans, such as a batch and a penalty."""
        if not middle:
            return []
        if sum(bool(block.terms) for block in tail) < 2:
            return [middle]
        feeds: dict[Part, int] = defaultdict(int)  # a bit for each fan, and one for the other ops
        for i, block in enumerate(tail, 1):
            for x in block.terms or self.inputs[block.parts[0]]:
                feeds[x] |= 1 << i if block.terms else 1
        for part in reversed(middle):
            for x in self.inputs[part]:
                feeds[x] |= feeds[part]
        groups = defaultdict(list)
        for part in middle:
            groups[feeds[part]].append(part)
        if len(groups) > _GROUPS:
            return [middle]
        return [groups[bits] for bits in sorted(groups, key=lambda bits: -bits.bit_count())]


def _describe(parts: list[Part], tail: list[_Block]) -> Cluster:
    """A group of these parts, which says what it holds."""
    group = gather(parts)
    symbols = [_symbol(part) for part in parts if not _is_leaf(part)]
    kinds = Counter(
        part.kind if isinstance(part, Cluster) else "op" for part in parts if not _is_leaf(part)
    )
    kinds["op"] += kinds.pop("group", 0)
    kinds["input"] = len(parts) - len(symbols)
    holds = [counted(count, kind) for kind, count in kinds.items() if count]
    inside = set(parts)
    terms = max((block.terms for block in tail), key=lambda terms: len(inside.intersection(terms)))
    count = len(inside.intersection(terms))
    if symbols and count >= max(2, len(terms) / 2):
        holds.insert(0, counted(count, "more term" if count < len(terms) else "term"))
    elif turn := _period(symbols):
        turns = "about " * bool(len(symbols) % turn) + counted(len(symbols) // turn, "turn")
        spelt = printable(" ".join(symbols[:turn]))
        holds.insert(1, f"{turns} of {spelt if len(spelt) <= 16 else counted(turn, 'op')}")
    group.operation, *group.holds = holds
    return group


def _period(symbols: Sequence[str]) -> int:
    """The length of the turn that the list repeats at least three times; 0 if there is none."""
    for turn in range(1, min(_LONGEST_TURN, len(symbols) // 3) + 1):
        if symbols[turn : 3 * turn] == symbols[: 2 * turn] and symbols[turn:] == symbols[:-turn]:
            return turn
    return 0


def _is_leaf(part: Part) -> bool:
    return part.op is None if isinstance(part, Value) else part.kind == "constant"


def _adds(part: Part) -> bool:
    return isinstance(part, Value) and (part.op is ops.add or part.op is ops.sub)


def _symbol(part: Part) -> str:
    if isinstance(part, Cluster):
        return part.kind
    return part.op.symbol if part.op else ""


def _serial(part: Part) -> int:
    return (
        part.serial if isinstance(part, Value) else part.members[-1].serial if part.members else -1
    )
