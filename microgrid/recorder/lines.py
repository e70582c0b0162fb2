"""One execution of a statement, and the Values that it assigned."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from microgrid.core.blocks import Block, Shape
from microgrid.core.node import Node
from microgrid.recorder.statements import SourceStatement
from microgrid.recorder.variables import UNKNOWN, Place, Scope, values_in


@dataclass(slots=True)
class Assigned:
    """The Values that a statement assigned, flattened, with each variable's name and shape."""

    variables: list[tuple[str, Shape]]
    serials: list[int | None]  # None for a plain number
    numbers: list[float]

    @property
    def newest(self) -> int:
        """The serial number of the most recently made of these Values."""
        return max(filter(None, self.serials), default=0)

    def give_to(self, block: Block) -> None:
        """Make these Values the outputs of a block."""
        block.outputs, block.numbers = self.serials, self.numbers
        block.shape = self.variables[0][1] if len(self.variables) == 1 else (len(self.serials),)
        block.detail = block.detail._replace(outputs=self.variables)


@dataclass(slots=True)
class Line:
    """One execution of a statement, with what is needed to read its result afterwards."""

    statement: SourceStatement
    block: Block
    since: int  # the serial number before its first node
    places: list[Place]  # where it will put its result
    held: list[Any]  # what was there before
    variables: dict[str, Any]  # those that its loops set, as they were when it began
    returners: list[Block]  # the calls and `return` lines that give it its result

    def give(self, outputs: Assigned | None) -> None:
        """Make these Values the outputs of the line's block and of the calls that returned them.

        Do nothing if the line made none of them: it failed, or its variable has been reassigned.
        """
        if outputs is not None and outputs.newest > self.since:
            outputs.give_to(self.block)
            for block in self.returners:
                outputs.give_to(block)


def read_outputs(places: list[Place], scope: Scope) -> Assigned | None:
    """Return the Values now held by these assignment targets, or None if they hold none."""
    outputs = Assigned([], [], [])
    for place in places:
        thing = UNKNOWN if place.name == "_" else place.read(scope)
        if issubclass(type(thing), Node):
            outputs.variables.append((place.name, ()))
            outputs.serials.append(thing.serial)
            outputs.numbers.append(thing._data)
        elif thing is not UNKNOWN and (entries := values_in(thing)):
            outputs.variables.append((place.name, entries.shape))
            outputs.serials += [None if x is None else x.serial for x in entries.nodes]
            outputs.numbers += entries.numbers
    return outputs if outputs.variables else None
