"""Shortening a long row of boxes, by grouping neighbours into runs that can be opened later."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Literal

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.graph import Graph, ancestors
from microgrid.scene.grouping import collated, grouped
from microgrid.scene.inference.repeats import longest_repeat
from microgrid.scene.tree import Item, Part, members_of

MOST_STEPS = 16  # boxes other than inputs, at one level
_SHORTEST_RUN = 4
_RUNS = 8  # that a long row is cut into


def shortened(
    items: Sequence[Item],
    is_named: Callable[[Item], bool],
    likeness: Callable[[Item], Hashable],
    keep_ends: bool,
    most: int,
) -> list[Item]:
    """Return at most `most` items, by grouping neighbours into "run" parts where needed.

    Runs end at named items if they can. With `keep_ends`, a loop, which is found by equal
    `likeness`, still shows its first and last turns.
    """
    runs = [[item] for item in items]
    if len(runs) > most:
        runs = _up_to_names(items, is_named)
    if len(runs) > most and keep_ends:
        _join_middle_turns(runs, [likeness(run[-1]) for run in runs])
    if len(runs) > (2 * most if keep_ends else most):
        size = max(_SHORTEST_RUN, math.ceil(len(runs) / _RUNS))
        runs = [list(chain(*runs[start : start + size])) for start in range(0, len(runs), size)]
    while len(runs) > most:  # join the two neighbours that have the fewest nodes
        weights = [sum(len(members_of(x)) for x in a + b) for a, b in pairwise(runs)]
        lightest = weights.index(min(weights))
        runs[lightest] += runs.pop(lightest + 1)
    return as_items("run", runs)


def independent_runs(inputs: Mapping[Item, Iterable[Item]]) -> list[Item]:
    """Group items into connected components, such as the rows of a softmax.

    If all the items are connected, they are returned ungrouped.
    """
    users = collated((x, item) for item, sources in inputs.items() for x in sources)
    first_of: dict[Item, Item] = {}  # the first item of each item's component
    for item in inputs:
        if item not in first_of:
            first_of |= dict.fromkeys(ancestors([item], lambda x: [*inputs[x], *users[x]]), item)
    found = grouped(inputs, first_of.get)
    return list(inputs) if len(found) == 1 else as_items("run", found.values())


def additions(graph: Graph, last: Item, may_join: Callable[[Value], bool]) -> list[Item]:
    """Return the run of + and − that ends at `last`, in order, or else just `last`.

    An earlier addition is in the run if it has no other use, and `may_join` accepts it.
    """

    def adds(node: Value) -> bool:
        return graph.definition(node).op in (ops.add, ops.sub)

    run = [last]
    for item in run:  # which grows as it is read
        if isinstance(item, Value) and adds(item):
            sums = filter(adds, graph.inputs[item])
            run += [x for x in sums if graph.uses[x] == 1 and may_join(x)][:1]
    return run[::-1]


def as_items(kind: Literal["run", "statement"], groups: Iterable[list[Item]]) -> list[Item]:
    """Make each group of items one part of this kind. An item that is alone stays itself."""
    return [group[0] if len(group) == 1 else Part(kind, group) for group in groups]


def _up_to_names(items: Sequence[Item], is_named: Callable[[Item], bool]) -> list[list[Item]]:
    """Group each unnamed item with the next item that has a name, if any before the last has."""
    ends = [end for end, item in enumerate(items[:-1], 1) if is_named(item)]
    spans = pairwise([0, *(ends or range(1, len(items))), None])
    return [list(items[start:end]) for start, end in spans]


def _join_middle_turns(runs: list[list[Item]], likenesses: list[Hashable]) -> None:
    """Join the middle turns of the longest loop among `runs`, if there is one, into one run.

    A loop is a repeating pattern in `likenesses`, which has a key for each run.
    """
    first, length, turn = longest_repeat(likenesses)
    start = first + max(turn, 2)
    hidden = ((first + length - start) // turn - 1) * turn if turn else 0
    if hidden > 1:
        runs[start : start + hidden] = [list(chain(*runs[start : start + hidden]))]
