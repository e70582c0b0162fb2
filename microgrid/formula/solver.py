"""A solver of constraints on the shapes of arrays. `shapes` says what a formula's constraints are.

A signature lists the axes of an operation's operands and of its result, as `einsum` does: "ij,j,i"
is a matrix times a vector. A number has no letters, and 'i is a row. First each slot is narrowed to
one kind of array, and then each known length spreads to the axes that share its letter.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence

USUAL_LENGTH = 3  # of an axis that nothing fixes
KINDS = ("", "i", "'i", "ij", "ijk")  # fewest axes first

Shape = tuple[int, ...]
Axis = tuple[Hashable, int]  # a slot, and which of its axes
Rule = tuple[Sequence[Hashable], list[list[str]]]  # some slots, and the signatures they may have


@functools.cache
def _kind(axes: str) -> str:
    """Return the kind of array that a signature's axes describe, such as "ij" for any matrix."""
    return "'i" if "'" in axes else "ijk"[: len(axes)]


class Solver:
    """The kinds of array that each slot may still be, and the lengths of its axes."""

    def __init__(self) -> None:
        self.kinds: dict[Hashable, set[str]] = defaultdict(lambda: set(KINDS))
        self.rules: dict[Hashable, list[Rule]] = defaultdict(list)
        self.lengths: dict[Axis, int] = {}

    def narrow(self, signatures: str, *slots: Hashable) -> None:
        """Add the constraint that the slots match one of the signatures, and propagate it.

        Spaces separate the signatures. A constraint that contradicts the earlier ones is dropped.
        """
        rule = slots, [x.split(",") for x in signatures.split(" ")]
        for slot in slots:
            self.rules[slot].append(rule)
        before: dict[Hashable, set[str]] = {}
        unchecked: list[Rule] = [rule]
        while unchecked:
            checked = unchecked.pop()
            if not (fitting := self._fitting(*checked)):
                self.kinds |= before
                for slot in slots:
                    self.rules[slot].pop()
                return
            for slot, *column in zip(checked[0], *fitting):
                if (left := set(map(_kind, column))) < self.kinds[slot]:
                    before.setdefault(slot, self.kinds[slot])
                    self.kinds[slot] = left
                    unchecked += self.rules[slot]

    def _fitting(self, slots: Sequence[Hashable], signatures: list[list[str]]) -> list[list[str]]:
        """Return the signatures that are still possible for these slots."""
        return [x for x in signatures if all(_kind(a) in self.kinds[s] for s, a in zip(slots, x))]

    def finish(self, *first: Hashable) -> None:
        """Give each slot the fewest axes, starting with `first`, and then spread the lengths."""
        for slot in (*first, *self.kinds):
            for kind in KINDS:
                if len(self.kinds[slot]) > 1:
                    self.narrow(kind, slot)
        known = list(self.lengths)
        for axis in known:  # and so on into the axes that this adds
            for rule in self.rules[axis[0]]:
                letters = self._letters(*rule)
                for other, letter in letters:
                    if (axis, letter) in letters and other not in self.lengths:
                        self.lengths[other] = self.lengths[axis]
                        known.append(other)

    def _letters(
        self, slots: Sequence[Hashable], signatures: list[list[str]]
    ) -> list[tuple[Axis, str]]:
        """Return each axis of a rule's slots, whose kinds are settled, with its letter."""
        return [
            ((slot, axis), letter)
            for signature in self._fitting(slots, signatures)[:1]
            for slot, letters in zip(slots, signature)
            for axis, letter in enumerate(letters.strip("'"))
        ]

    def shape(self, slot: Hashable) -> Shape:
        """Return a slot's shape, once `finish` has settled it."""
        axes = range(len(min(self.kinds[slot]).strip("'")))
        return tuple(self.lengths.get((slot, axis), USUAL_LENGTH) for axis in axes)
