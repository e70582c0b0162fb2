"""Folding a graph that is too large to read.

Every fold has one shape. A *head* stays open from the inputs onward, a *tail* stays open from the
output back, and the middle goes into a few groups. The head holds all its own inputs and the tail
all its own users, so no fold can make a cycle. A long sum, or *fan*, ends the tail, and its first
term is then the head: one sample stands for the batch.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.parts import Block, Cluster, Part, Partition, gather, merged
from microgrid.symbolic.text import counted, printable

_FAN = 3  # terms
_TAIL = 5  # ops
_LONGEST_TURN = 100  # ops
_LEAVES = 8  # shown beside those of the head
_GROUPS = 4
_WORTH_RETRYING = 1_000  # ops; each try at a fold takes a pass over them all


class _Link:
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

    def first_term(self, most: int) -> Partition | None:
        """One sample of a sum in full. None if there is no sum, or it has over `most` parts."""
        tail = self._tail(_TAIL)
        terms = sorted((x for link in tail for x in link.terms if not _is_leaf(x)), key=_serial)
        if not terms:
            return None
        if self.partition.level == "ops":
            head = self._ancestors(terms[0], set(), most)
        else:
            # A sample with several outputs has a term for each. It ends where a neuron repeats.
            head, seen = set(), set[object]()
            for term in terms:
                more = self._ancestors(term, head, most)
                neurons = {
                    part.sites[0].neuron
                    for part in more
                    if isinstance(part, Cluster) and part.sites
                }
                if len(more) > most or not neurons or not seen.isdisjoint(neurons):
                    break
                head |= more
                seen |= neurons
        return self._fold(head, tail, _LEAVES) if 0 < len(head) <= most else None

    def _ancestors(self, last: Part, known: set[Part], most: int) -> set[Part]:
        """A part and all that it comes from, beyond those known. The search ends past `most`."""
        found, queue = {last}, [last]
        for part in queue:
            if len(found) > most:
                break
            new = set(self.inputs[part]) - found - known
            found |= new
            queue += new
        return found

    def ends(self) -> Iterator[Partition]:
        """The first and the last few ops: one turn, if the graph repeats a short one."""
        quarter = len(self.steps) // 4
        turn = _period([_symbol(part) for part in self.steps[quarter:][: min(2 * quarter, 600)]])
        if 0 < turn <= _TAIL:
            first = max(turn, 2)
            yield self._ends(first, first + (len(self.steps) - 2 * first) % turn)
        elif len(self.steps) <= _WORTH_RETRYING:
            yield from (
                self._ends(size, size) for size in (16, 10, 6) if 2 * size < len(self.steps)
            )
        yield self._ends(3, 3)

    def _ends(self, first: int, last: int) -> Partition:
        tail, head = self._tail(last), set[Part]()
        taken = set(chain.from_iterable(link.parts for link in tail))
        for part in self.steps[:first]:
            if part in taken or len(self.inputs[part]) > _LEAVES:
                break
            head.update([part, *self.inputs[part]])
        return self._fold(head, tail, max(_LEAVES, last))

    def least(self) -> Partition:
        """The output alone, which always fits."""
        return self._fold(set(), self._tail(1), _FAN)

    def _tail(self, size: int) -> list[_Link]:
        """The last ops, latest first. An op joins once all that use it have."""
        tail: list[_Link] = []
        ready, seen = self.steps[-1:], Counter[Part]()
        while ready and len(tail) < size:
            ready.sort(key=_serial)
            tail.append(link := self._link(ready.pop()))
            if not link.terms:
                inputs = self.inputs[link.parts[0]]
                seen.update(inputs)
                ready += [x for x in set(inputs) if seen[x] == self.uses[x] and not _is_leaf(x)]
        return tail

    def _link(self, last: Part) -> _Link:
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
            return _Link([last], [])
        return _Link(run, terms)

    def _fold(self, head: set[Part], tail: list[_Link], leaves: int) -> Partition:
        head = head | self._leaves_to_show(head, tail, leaves)
        shown = head.union(*(link.parts for link in tail))
        middle = [part for part in self.inputs if part not in shown]
        blocks: list[Block] = [(p, [p]) for p in self.inputs if p in head]
        folded = []
        for parts in self._split(middle, tail):
            if len(parts) == 1:
                blocks.append((parts[0], parts))
            else:
                blocks.append((group := _describe(parts, tail), parts))
                folded.append(group.operation)
        blocks += [(link.as_part(), link.parts) for link in reversed(tail)]
        notes = [f"Folded: {'; '.join(folded)}."] * bool(folded)
        return Partition(self.partition.level, merged(self.inputs, blocks), notes)

    def _leaves_to_show(self, head: set[Part], tail: list[_Link], most: int) -> set[Part]:
        """All the other leaves if they are few. Else the tail's, and the shared or named ones."""
        others = [leaf for leaf in self.leaves if leaf not in head]
        if len(others) <= most // 2:
            return set(others)
        of_tail = {x for link in tail if not link.terms for x in self.inputs[link.parts[0]]}
        near = [leaf for leaf in others if leaf in of_tail]
        shared = [leaf for leaf in others if self.uses[leaf] > 1 and isinstance(leaf, Value)]
        named = [leaf for leaf in others if isinstance(leaf, Value) and self.is_named(leaf)]
        chosen: set[Part] = set()
        for kind in (near, named, shared):
            if len(chosen.union(kind)) <= most:
                chosen.update(kind)
        return chosen if head or chosen else set((named or others)[:_FAN])

    def _split(self, middle: list[Part], tail: list[_Link]) -> list[list[Part]]:
        """Keep apart what feeds different fans, such as a batch and a penalty."""
        if not middle:
            return []
        if sum(bool(link.terms) for link in tail) < 2:
            return [middle]
        feeds: dict[Part, int] = defaultdict(int)  # a bit for each fan, and one for the other ops
        for i, link in enumerate(tail, 1):
            for x in link.terms or self.inputs[link.parts[0]]:
                feeds[x] |= 1 << i if link.terms else 1
        for part in reversed(middle):
            for x in self.inputs[part]:
                feeds[x] |= feeds[part]
        groups = defaultdict(list)
        for part in middle:
            groups[feeds[part]].append(part)
        if len(groups) > _GROUPS:
            return [middle]
        return [groups[bits] for bits in sorted(groups, key=lambda bits: -bits.bit_count())]


def _describe(parts: list[Part], tail: list[_Link]) -> Cluster:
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
    terms = max((link.terms for link in tail), key=lambda terms: len(inside.intersection(terms)))
    count = len(inside.intersection(terms))
    if symbols and count >= max(2, len(terms) / 2):
        holds.insert(0, counted(count, "more term" if count < len(terms) else "term"))
    elif (turn := _period(symbols)) and (turn > 1 or kinds["op"]):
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
