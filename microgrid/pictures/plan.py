"""Which blocks stand beside which, as a textbook has it, whatever their sizes.

The steps run along one axis, in columns. An input stands next to its use, and a shared weight
above the row of its uses. Inputs that all go to the same uses lie on one tray, with one arrow to
each use.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from microgrid.scene.scene import Box, Scene

MOST_BOXES = 40  # Graphviz lays out a larger scene

Group = tuple[Box, ...]  # one box, or those on a tray
Arrow = tuple[Group, Box]  # from a group to one of its uses


@dataclass
class Column:
    middle: list[Group] = field(default_factory=list)  # stacked around the axis
    lower: list[Group] = field(default_factory=list)  # stacked beneath those
    above: list[Group] = field(default_factory=list)  # side by side
    below: list[Group] = field(default_factory=list)

    @property
    def stack(self) -> list[Group]:
        return self.middle + self.lower


def is_planned(scene: Scene) -> bool:
    return scene.level == "blocks" and len(scene.boxes) <= MOST_BOXES


class Plan:
    def __init__(self, scene: Scene) -> None:
        self.users: dict[Box, dict[Box, None]] = {box: {} for box in scene.boxes}
        for edge in scene.edges:
            self.users[edge.source][edge.target] = None
        fed = {edge.target for edge in scene.edges}
        steps = [box for box in scene.boxes if box in fed or not self.users[box]]
        self.place: dict[Box, int] = {}  # each step's column; the first is kept for inputs
        self.columns = self._columns(steps)
        self.overhead: dict[Group, range] = {}  # shared weights, with the columns of their uses
        self.groups = self._grouped([box for box in scene.boxes if box not in self.place])
        self._add_inputs(self.groups)
        self.groups += [(step,) for step in steps]

    def _columns(self, steps: Sequence[Box]) -> list[Column]:
        """The longest paths keep to the axis, and side branches hang beneath."""
        place, to_go = self.place, dict[Box, int]()
        place |= dict.fromkeys(steps, 1)
        for step in steps:
            for user in self.users[step]:
                place[user] = max(place[user], place[step] + 1)
        for step in reversed(steps):
            to_go[step] = max((to_go[user] + 1 for user in self.users[step]), default=0)
        last = max(place.values())
        columns = [Column() for _ in range(last + 1)]
        for step in steps:
            is_on_axis = place[step] + to_go[step] == last
            if place[step] == 1:  # it waits for nothing, so it can stand by its use
                place[step] = min((place[user] for user in self.users[step]), default=2) - 1
            column = columns[place[step]]
            (column.middle if is_on_axis else column.lower).append((step,))
        return columns

    def _grouped(self, inputs: Sequence[Box]) -> list[Group]:
        groups = defaultdict[object, list[Box]](list)
        for box in inputs:
            users = self.users[box]
            groups[frozenset(users) if len(users) > 1 else box].append(box)
        return list(map(tuple, groups.values()))

    def _add_inputs(self, groups: Sequence[Group]) -> None:
        first, singles = self.columns[0].middle, dict[Group, Box]()
        for group in groups:
            users = list(self.users[group[0]])
            start, *_, end = sorted([self.place[user] for user in users] * 2)
            if len(users) == 1:
                singles[group] = users[0]
            elif start < end and (start > 1 or _are_alike(users)):
                self.overhead[group] = range(start, end + 1)
            else:
                self._put_before(start, group)
        opening = [group for group, user in singles.items() if self.place[user] == 1]
        if self.overhead and not first:  # a loop starts from its state, as h₁ does from h₀
            opening = [group for group in opening if group[0].name[0] == singles[group].name[0]]
        elif first:
            opening = []
        first += opening
        for group, user in singles.items():
            if group not in opening:
                self._put_beside(user, group)

    def _put_beside(self, user: Box, group: Group) -> None:
        place = self.place[user]
        column, shelves = self.columns[place], []
        is_covered = any(place in span for span in self.overhead.values())
        if column.stack[0] == (user,) and not is_covered:
            shelves.append(column.above)
        if column.stack[-1] == (user,):
            shelves.append(column.below)
        if shelves:
            min(shelves, key=len).append(group)
        else:
            self._put_before(place, group)

    def _put_before(self, place: int, group: Group) -> None:
        column = self.columns[place - 1]
        (column.middle if place == 1 else column.lower).append(group)


def _are_alike(uses: Sequence[Box]) -> bool:
    """Whether some of these do the same work, as the turns of a loop do."""
    kinds = {box.source or frozenset(node.op for node in box.members) for box in uses}
    return len(kinds) < len(uses)
