"""Deciding which blocks stand beside which, as in a textbook, whatever their sizes.

The steps run along one axis, in columns. An input stands next to its use, and a shared weight above
the row of its uses. Inputs that all go to the same uses form a cluster, with one outline and one
arrow to each use. So do steps that work side by side on the same inputs.
"""

from collections import defaultdict
from collections.abc import Sequence

from microgrid.scene.scene import Box, Edge, Scene

MOST_BOXES = 40  # Graphviz lays out a larger scene
_TANGLE = 8  # edges, from which steps form a cluster
_MOST_IN_LINE = 5  # steps in a column, if their inputs are to stand between them
_MOST_RULES = 3  # on one arrow
_MOST_LOOSE = 4  # inputs of one step, before they form a cluster

Group = tuple[Box, ...]  # one box, or those of a cluster
Arrow = tuple[Group, Group]  # it stands for every edge from the first to the second
Shelf = list[Group]  # side by side


def is_planned(scene: Scene) -> bool:
    """Whether a scene is of blocks, and small enough for microgrid's layout, not Graphviz's."""
    return scene.level == "blocks" and len(scene.boxes) <= MOST_BOXES


class Plan:
    """A scene's boxes sorted into groups and columns, with the arrows between the groups.

    A column is a stack of groups, and each of those has a shelf `above` it and one `below`, for
    what hangs from it. A `narrow` plan puts more of the inputs there, and fewer before their uses.
    """

    def __init__(self, scene: Scene, narrow: bool = False) -> None:
        self.is_narrow = narrow
        self.group_of = _groups(scene)
        self.groups = list(dict.fromkeys(self.group_of.values()))
        self.arrows = defaultdict[Arrow, list[Edge]](list)
        self.arrow_of: dict[Edge, list[Edge]] = {}  # the edges that share an edge's arrow
        self.unlabelled = set[Edge]()  # their arrows stand for too many edges to have a label
        for edge in scene.edges:
            source, target = self.group_of[edge.source], self.group_of[edge.target]
            self.arrow_of[edge] = self.arrows[source, target]
            self.arrow_of[edge].append(edge)
            if len(source) > _MOST_RULES or len(target) > 1:
                self.unlabelled.add(edge)
        self.sources = defaultdict[Group, list[Group]](list)
        self.users = defaultdict[Group, list[Group]](list)
        for source, target in self.arrows:
            self.sources[target].append(source)
            self.users[source].append(target)

        self.above = defaultdict[Group, Shelf](list)
        self.below = defaultdict[Group, Shelf](list)
        self.shared: list[Group] = []  # weights that several columns use
        self.in_loops: set[Group] = set()  # the steps past such a weight's first use, to its last
        self._place: dict[Group, int] = {}  # each step's column; column 0 is for inputs
        self._stacks: list[list[Group]] = [[] for _ in range(len(self.groups) + 1)]
        self._add_steps([x for x in self.groups if self.sources[x] or not self.users[x]])
        inputs = [x for x in self.groups if x not in self._place]
        for group in sorted(inputs, key=lambda x: len(self.users[x]) == 1):
            self._add_input(group)
        self.columns = list(filter(None, self._stacks))

    def _add_steps(self, steps: Sequence[Group]) -> None:
        """Give each step a column, with the longest paths on the `axis` and the rest beneath."""
        place, to_go = self._place, dict[Group, int]()
        for step in steps:
            place[step] = 1 + max((place.get(x, 0) for x in self.sources[step]), default=0)
        for step in reversed(steps):
            to_go[step] = max((to_go[x] + 1 for x in self.users[step]), default=0)
        last = max(place.values())
        self.axis = {step for step in steps if place[step] + to_go[step] == last}
        for step in sorted(steps, key=lambda x: x not in self.axis):
            own = [x for x in self.sources[step] if x in place or self.users[x] == [step]]
            is_branch = step not in self.axis and to_go[step] <= 1 and len(own) == 1
            if is_branch and own[0] in self.axis:  # as yₜ is from hₜ
                place[step] = place[own[0]]
                self.below[own[0]].append(step)
                continue
            if place[step] == 1:  # it waits for nothing, so it can stand by its use
                place[step] = min(map(place.__getitem__, self.users[step]), default=2) - 1
            self._stacks[place[step]].append(step)

    def _add_input(self, group: Group) -> None:
        """Put an input among the shared weights, on a shelf of its one use, or before its uses."""
        user, *others = users = self.users[group]
        places = {self._place[x] for x in users}
        start = min(places)
        if len(places) > 1 and (start > 1 or _are_alike(users)):
            self.shared.append(group)
            self.in_loops.update(*self._stacks[start + 1 : max(places) + 1])
        elif others or not self._fits_beside(user, group):
            self._stacks[start - 1].append(group)
        else:
            stack, shelves = self._stacks[start], []
            if user == stack[0] and not any(x in self.shared for x in self.sources[user]):
                shelves.append(self.above[user])
            if user == stack[-1]:
                shelves.append(self.below[user])
            min(shelves, key=len, default=self.above[user]).append(group)

    def _fits_beside(self, user: Group, group: Group) -> bool:
        """Whether a step's own input is better above or below it than in the column before."""
        stack = self._stacks[self._place[user]]
        if self.is_narrow and len(stack) <= _MOST_IN_LINE:
            return True
        # Beside an input that fans out, another in the first column would cross its arrows.
        fans_out = any(len(self.users[x]) > 1 for x in self._stacks[0])
        if self._place[user] == 1 and not fans_out:
            # A loop starts from its state, as h₁ does from h₀.
            return bool(self.shared) and group[0].name[0] != user[0].name[0]
        return user in (stack[0], stack[-1])


def _groups(scene: Scene) -> dict[Box, Group]:
    """Return each box's group. Most stand alone, as a group of one.

    Boxes with the same sources and users share a group if their edges would otherwise be a tangle.
    """
    numbered = {box for edge in scene.edges if edge.numbers for box in (edge.source, edge.target)}
    neighbours = {
        box: (
            {edge.source for edge in scene.edges if edge.target is box},
            {edge.target for edge in scene.edges if edge.source is box},
        )
        for box in scene.boxes
    }
    groups = {}
    for box, (sources, users) in neighbours.items():
        alike = tuple(x for x in neighbours if neighbours[x] == (sources, users))
        is_plain = numbered.isdisjoint(alike)
        if sources:
            is_tangle = is_plain and len(sources) * len(alike) >= _TANGLE
        else:
            is_tangle = len(users) > 1 or (is_plain and len(alike) > _MOST_LOOSE)
        groups[box] = alike if is_tangle else (box,)
    return groups


def _are_alike(uses: Sequence[Group]) -> bool:
    """Whether some of these steps do the same work, as the iterations of a loop do."""
    kinds = {box.source or frozenset(node.op for node in box.members) for box, *_ in uses}
    return len(kinds) < len(uses)
