"""Deciding which blocks stand beside which, as in a textbook, whatever their sizes.

The steps run along one axis, in columns. An input stands next to its use, and a shared weight above
the row of its uses. Inputs that all go to the same uses form a cluster, with one outline and one
arrow to each use. So do steps that work side by side on the same inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from microgrid.scene.scene import Box, Edge, Scene

MOST_BOXES = 40  # Graphviz lays out a larger scene
_TANGLE = 8  # edges, from which steps form a cluster
_MOST_IN_LINE = 5  # boxes in a column, if the page has no room for more
_MOST_LOOSE = 4  # inputs of one step, before they form a cluster

Group = tuple[Box, ...]  # one box, or those of a cluster
Arrow = tuple[Group, Group]  # it stands for every edge from the first to the second


@dataclass
class BoxColumn:
    """The groups of boxes in one column of a plan, by where they stand in it."""

    middle: list[Group] = field(default_factory=list)  # stacked around the axis
    lower: list[Group] = field(default_factory=list)  # stacked beneath those
    above: list[Group] = field(default_factory=list)  # side by side
    below: list[Group] = field(default_factory=list)
    inner: dict[Group, list[Group]] = field(default_factory=dict)  # just above a step in the stack

    @property
    def stack(self) -> list[Group]:
        """The groups that stand one above another, from the top down."""
        return self.middle + self.lower


def is_planned(scene: Scene) -> bool:
    """Whether a scene is of blocks, and small enough for microgrid's layout, not Graphviz's."""
    return scene.level == "blocks" and len(scene.boxes) <= MOST_BOXES


class Plan:
    """A scene's boxes sorted into groups and columns, with the arrows between the groups.

    A `narrow` plan puts each step's own inputs above and below it, and not before it.
    """

    def __init__(self, scene: Scene, narrow: bool = False) -> None:
        self.is_narrow = narrow
        self.group_of = group_of = {box: group for group in _groups(scene) for box in group}
        self.groups = list(dict.fromkeys(group_of[box] for box in scene.boxes))
        self.arrows = defaultdict[Arrow, list[Edge]](list)
        self.users: dict[Group, dict[Group, None]] = {group: {} for group in self.groups}
        for edge in scene.edges:
            source, target = group_of[edge.source], group_of[edge.target]
            self.arrows[source, target].append(edge)
            self.users[source][target] = None
        fed = {target for _, target in self.arrows}
        steps = [group for group in self.groups if group in fed or not self.users[group]]
        self.place: dict[Group, int] = {}  # each step's column; the first is kept for inputs
        self.branches: set[Group] = set()  # steps that stand beneath their one source
        self.columns = self._columns(steps)
        self.shared: dict[Group, range] = {}  # weights, with the columns of their uses
        self._add_inputs([group for group in self.groups if group not in self.place])

    def is_beneath(self, weight: Group) -> bool:
        """Whether a shared weight goes beneath the row: if half or more of its uses are off it."""
        axis = {step for column in self.columns for step in column.middle}
        return 2 * len(axis.intersection(self.users[weight])) <= len(self.users[weight])

    def _columns(self, steps: Sequence[Group]) -> list[BoxColumn]:
        """Return the columns of steps, with the longest paths on the axis and branches beneath.

        Each step's column is also recorded in `place`. The first column is left for inputs.
        """
        place, to_go = self.place, dict[Group, int]()
        place |= dict.fromkeys(steps, 1)
        for step in steps:
            for user in self.users[step]:
                place[user] = max(place[user], place[step] + 1)
        for step in reversed(steps):
            to_go[step] = max((to_go[user] + 1 for user in self.users[step]), default=0)
        last = max(place.values())
        columns = [BoxColumn() for _ in range(last + 1)]
        axis = {step for step in steps if place[step] + to_go[step] == last}
        for step in steps:
            source, *others = [x for x in steps if step in self.users[x]] or [step]
            has_own_input = any(
                list(self.users[x]) == [step] for x in self.groups if x not in place
            )
            is_branch = step not in axis and to_go[step] <= 1 and not others and not has_own_input
            if is_branch and columns[place[source]].middle == [source]:  # as yₜ is from hₜ
                place[step] = place[source]
                columns[place[step]].below.append(step)
                self.branches.add(step)
                continue
            if place[step] == 1:  # it waits for nothing, so it can stand by its use
                place[step] = min((place[user] for user in self.users[step]), default=2) - 1
            column = columns[place[step]]
            (column.middle if step in axis else column.lower).append(step)
        return columns

    def _add_inputs(self, groups: Sequence[Group]) -> None:
        """Assign each input to the first column, to its one use, or to the shared weights."""
        first, singles = self.columns[0].middle, dict[Group, Group]()
        for group in groups:
            users = list(self.users[group])
            places = [self.place[user] for user in users]
            start, end = min(places), max(places)
            if len(users) == 1:
                singles[group] = users[0]
            elif start < end and (start > 1 or _are_alike(users)):
                self.shared[group] = range(start, end + 1)
            else:
                self._put_before(start, group)
        # The first steps' own inputs go in the column before them, unless they fit better beside.
        opening = [group for group, user in singles.items() if user in self.columns[1].stack]
        if self.is_narrow and len(self.columns[1].stack) <= _MOST_IN_LINE:
            opening = []
        elif len(self.columns[1].stack) > 2:  # each stands before its use, in their order
            if opening:
                self.columns[0] = BoxColumn(lower=first)
        elif first:
            opening = []
        elif self.shared:  # a loop starts from its state, as h₁ does from h₀
            opening = [x for x in opening if x[0].name[0] == singles[x][0].name[0]]
        self.columns[0].middle += opening
        for group, user in singles.items():
            if group not in opening:
                self._put_beside(user, group)

    def _put_beside(self, user: Group, group: Group) -> None:
        """Put an input above or below the one step that uses it, or failing that before it."""
        place = self.place[user]
        column, shelves = self.columns[place], []
        spans = (span for weight, span in self.shared.items() if not self.is_beneath(weight))
        is_covered = any(place in span for span in spans)
        if column.stack[0] == user and not is_covered:
            shelves.append(column.above)
        if column.stack[-1] == user:
            shelves.append(column.below)
        if user in self.branches:
            column.below.append(group)
        elif shelves:
            shelf = min(shelves, key=len)
            shelf.insert(len([x for x in shelf if x not in self.branches]), group)
        elif column.stack[0] == user:
            column.above.append(group)
        elif self.is_narrow and len(column.stack) <= _MOST_IN_LINE:
            column.inner.setdefault(user, []).append(group)
        else:
            self._put_before(place, group)

    def _put_before(self, place: int, group: Group) -> None:
        """Put an input in the column before the column `place`."""
        column = self.columns[place - 1]
        (column.middle if place == 1 else column.lower).append(group)


def _groups(scene: Scene) -> list[Group]:
    """Partition the boxes into groups. Most stand alone, as a group of one.

    Boxes with the same sources and users share a group if their edges would otherwise be a tangle.
    """
    sources, users = defaultdict[Box, set[Box]](set), defaultdict[Box, set[Box]](set)
    for edge in scene.edges:
        sources[edge.target].add(edge.source)
        users[edge.source].add(edge.target)
    numbered = {box for edge in scene.edges if edge.numbers for box in (edge.source, edge.target)}
    alike = defaultdict[tuple[frozenset[Box], frozenset[Box]], list[Box]](list)
    for box in scene.boxes:
        alike[frozenset(sources[box]), frozenset(users[box])].append(box)
    groups: list[Group] = []
    for (before, after), boxes in alike.items():
        has_numbers = not numbered.isdisjoint(boxes)
        if before:
            is_tangle = len(boxes) > 1 and len(before) * len(boxes) >= _TANGLE and not has_numbers
        else:
            is_tangle = len(after) > 1 or (len(boxes) > _MOST_LOOSE and not has_numbers)
        groups += [tuple(boxes)] if is_tangle else [(box,) for box in boxes]
    return groups


def _are_alike(uses: Sequence[Group]) -> bool:
    """Whether some of these steps do the same work, as the iterations of a loop do."""
    kinds = {box.source or frozenset(node.op for node in box.members) for box, *_ in uses}
    return len(kinds) < len(uses)
