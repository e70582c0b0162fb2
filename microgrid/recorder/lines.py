"""One execution of a statement, and the Values that it assigned."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from microgrid.core.blocks import Block, Entries, Source
from microgrid.recorder.statements import SourceStatement
from microgrid.recorder.variables import Place, Scope, values_in


@dataclass(slots=True)
class Line:
    """One execution of a statement, with what is needed to read its result afterwards."""

    statement: SourceStatement
    blocks: list[Block]  # its own, and then the calls and `return` lines that give it its result
    since: int  # the serial number before its first node
    places: list[Place]  # where it will put its result
    held: list[Any]  # what was there before
    variables: dict[str, Any]  # those that its loops set, as they were when it began


def give_outputs(
    blocks: list[Block], places: list[Place], scope: Scope, since: int, until: float = math.inf
) -> bool:
    """Make the Values that `places` hold now the outputs of these blocks, and return True.

    Return False, and do nothing, unless the newest of them has a serial number between `since` and
    `until`. Otherwise the statement failed, or its variable has been assigned again.
    """
    variables = []
    nodes: list[Any] = []
    numbers: list[float] = []
    for place in places:
        if place.name != "_" and (entries := values_in(place.read(scope))):
            variables.append((place.name, entries.shape))
            nodes += entries.nodes
            numbers += entries.numbers
    newest = max([x.serial for x in nodes if x is not None], default=-1)
    if not since < newest < until:
        return False
    outputs = Entries(nodes, numbers, variables[0][1] if len(variables) == 1 else (len(nodes),))
    for block in blocks:
        block.give(outputs)
        block.detail = Source(block.detail.text, variables, (), block.detail.reads)
    return True
