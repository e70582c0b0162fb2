"""Deciding which blocks stand beside which, as in a textbook, whatever their sizes.

The steps run along one axis, in columns. An input stands next to its use, and a shared weight above
the row of its uses. Inputs that all go to the same uses form a cluster, with one outline and one
arrow to each use. So do steps that work side by side on the same inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from microgrid.scene.scene import Box, Edge, Scene

MOST_BOXES = 40  # Graphviz lays out a larger scene
_TANGLE = 8  # edges, from which steps form a cluster
_MOST_RULES = 3  # on one arrow
_MOST_LOOSE = 4  # inputs of one step, before they form a cluster

Group = tuple[Box, ...]  # one box, or those of a cluster
Arrow = tuple[Group, Group]  # it stands for every edge from the first to the second


class BoxColumn:
    """The groups of boxes in one column of a plan, by where they stand in it."""

    def __init__(self) -> None:
        self.middle: list[Group] = []  # stacked around the axis
        self.lower: list[Group] = []  # stacked beneath those
        self.above: list[Group] = []  # side by side
        self.below: list[Group] = []
        self.inner = defaultdict[Group, list[Group]](list)  # just above a step in the stack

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
        self.group_of = _groups(scene)
        self.groups = list(dict.fromkeys(self.group_of[box] for box in scene.boxes))
        self.arrows = defaultdict[Arrow, list[Edge]](list)
        self.unlabelled: set[Edge] = set()  # whose arrows stand for too many edges to have labels
        for edge in scene.edges:
            source, target = self.group_of[edge.source], self.group_of[edge.target]
            self.arrows[source, target].append(edge)
            if len(source) > _MOST_RULES or len(target) > 1:
                self.unlabelled.add(edge)
        self.users = {x: [end for start, end in self.arrows if start == x] for x in self.groups}
        self.sources = {x: [start for start, end in self.arrows if end == x] for x in self.groups}
        steps = [group for group in self.groups if self.sources[group] or not self.users[group]]
        self.place: dict[Group, int] = {}  # each step's column; the first is kept for inputs
        self.columns = self._columns(steps)
        self.shared: dict[Group, range] = {}  # weights, with the columns of their uses
        self._add_inputs([group for group in self.groups if group not in self.place])
        self.places = [i for i, column in enumerate(self.columns) if column.stack]  # that are used

    def is_beneath(self, weight: Group) -> bool:
        """Whether a shared weight goes beneath the row: if half or more of its uses are off it."""
        axis = {step for column in self.columns for step in column.middle}
        return 2 * len(axis.intersection(self.users[weight])) <= len(self.users[weight])

    def _columns(self, steps: Sequence[Group]) -> list[BoxColumn]:
        """Return the columns of steps, with the longest paths on the axis and branches beneath.

        Each step's column is also recorded in `place`. The first column is left for inputs.
        """
        place, to_go = self.place, dict[Group, int]()
        for step in steps:
            place[step] = max((place.get(x, 0) for x in self.sources[step]), default=0) + 1
        for step in reversed(steps):
            to_go[step] = max((to_go[user] + 1 for user in self.users[step]), default=0)
        last = max(place.values())
        columns = [BoxColumn() for _ in range(last + 1)]
        axis = {step for step in steps if place[step] + to_go[step] == last}
        for step in steps:
            # An input that other steps use too has no say in where this one stands.
            sources = [x for x in self.sources[step] if x in place or self.users[x] == [step]]
            is_branch = step not in axis and to_go[step] <= 1 and len(sources) == 1
            if is_branch and columns[place[step] - 1].middle == sources:
                place[step] -= 1  # as yₜ stands beneath hₜ
                columns[place[step]].below.append(step)
                continue
            if place[step] == 1:  # it waits for nothing, so it can stand by its use
                place[step] = min((place[user] for user in self.users[step]), default=2) - 1
            column = columns[place[step]]
            (column.middle if step in axis else column.lower).append(step)
        return columns

    def _add_inputs(self, groups: Sequence[Group]) -> None:
        """Assign each input to the first column, to its one use, or to the shared weights."""
        (first, second, *_), singles = self.columns, dict[Group, Group]()
        for group in groups:
            users = self.users[group]
            places = [self.place[user] for user in users]
            start, end = min(places), max(places)
            if len(users) == 1:
                singles[group] = users[0]
            elif start < end and (start > 1 or _are_alike(users)):
                self.shared[group] = range(start, end + 1)
            else:
                self._put_before(start, group)
        # The first steps' own inputs go in the column before them, unless they fit better beside.
        opening = [x for x, user in singles.items() if user in second.stack and not self.is_narrow]
        if len(second.stack) > 2:  # each stands before its use, in their order
            if opening:
                first.middle, first.lower = [], first.middle
        elif first.middle:
            opening = []
        elif self.shared:  # a loop starts from its state, as h₁ does from h₀
            opening = [x for x in opening if x[0].name[0] == singles[x][0].name[0]]
        first.middle += opening
        for group, user in singles.items():
            if group not in opening:
                self._put_beside(user, group)

    def _put_beside(self, user: Group, group: Group) -> None:
        """Put an input above or below the one step that uses it, or failing that before it."""
        place = self.place[user]
        column = self.columns[place]
        is_covered = any(place in self.shared[x] and not self.is_beneath(x) for x in self.shared)
        is_top = column.stack[0] == user
        has_room_above = is_top and not is_covered and len(column.above) <= len(column.below)
        if column.stack[-1] == user and not has_room_above:
            column.below.append(group)
        elif is_top:
            column.above.append(group)
        elif self.is_narrow:
            column.inner[user].append(group)
        else:
            self._put_before(place, group)

    def _put_before(self, place: int, group: Group) -> None:
        """Put an input in the column before the column `place`."""
        column = self.columns[place - 1]
        (column.middle if place == 1 else column.lower).append(group)


def _groups(scene: Scene) -> dict[Box, Group]:
    """Return each box's group. Most stand alone, as a group of one.

    Boxes with the same sources and users share a group if their edges would otherwise be a tangle.
    """
    numbered = {box for edge in scene.edges if edge.numbers for box in (edge.source, edge.target)}
    alike = defaultdict[tuple[frozenset[Box], frozenset[Box]], list[Box]](list)
    for box in scene.boxes:
        before = frozenset(edge.source for edge in scene.edges if edge.target is box)
        after = frozenset(edge.target for edge in scene.edges if edge.source is box)
        alike[before, after].append(box)
    groups: dict[Box, Group] = {}
    for (before, after), boxes in alike.items():
        is_plain = numbered.isdisjoint(boxes)
        if before:
            is_tangle = is_plain and len(before) * len(boxes) >= _TANGLE
        else:
            is_tangle = len(after) > 1 or (is_plain and len(boxes) > _MOST_LOOSE)
        groups |= {box: tuple(boxes) if is_tangle else (box,) for box in boxes}
    return groups


def _are_alike(uses: Sequence[Group]) -> bool:
    """Whether some of these steps do the same work, as the iterations of a loop do."""
    kinds = {box.source or frozenset(node.op for node in box.members) for box, *_ in uses}
    return len(kinds) < len(uses)
