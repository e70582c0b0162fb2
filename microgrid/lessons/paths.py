"""A check on a small graph: each gradient again, as a sum over its paths to the output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from microgrid import ops
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Paragraph, Passage, Table
from microgrid.lessons.quantities import Quantity
from microgrid.lessons.writing import in_cells
from microgrid.symbolic.term import Term, added, chained
from microgrid.symbolic.writer import Line

MOST_PATHS = 6  # of one input, for them to be listed one by one
LONGEST_PATH = 12


class Path(NamedTuple):
    """One way from a quantity to the output."""

    stops: Line  # as in "w → v → L"
    factors: list[Any]  # the local gradient of each step


def check_by_paths(
    derivation: Derivation, wrt: Sequence[Quantity], digits: int
) -> Iterator[Passage]:
    """Yield a table that checks each gradient in `wrt` as a sum of products along its paths.

    Yield nothing if the paths are too many or too long, or the check would be trivial.
    """
    paths = _paths(derivation)
    if not (all(x in paths for x in wrt) and any(len(paths[x][0].factors) > 1 for x in wrt)):
        return
    yield Paragraph(
        ["As a check, multiply the local gradients along each path, and add the paths."]
    )
    rows: list[list[Line]] = []
    for x in wrt:
        products = []
        for stops, factors in paths[x]:
            product = chained(ops.mul, factors or [Term(1.0)])
            products.append(total := derivation.known(product.number, "grad"))
            rows.append([stops, *in_cells(product, total, digits)])
        if len(products) > 1:
            rows.append([["all paths from ", x.value], *in_cells(added(products), x.grad, digits)])
    yield Table([["Path"], ["Local gradients"], ["Product"]], rows)


def _paths(derivation: Derivation) -> dict[Quantity | None, list[Path]]:
    """Map each quantity of a scene of ops to its paths to the output.

    Quantities with too many paths, or too long a one, are left out.
    """
    paths: dict[Quantity | None, list[Path]] = {}
    for stage in reversed(derivation.stages):
        for x in stage.quantities:
            if not x.shape and all(use.target in paths and not use.stopped for use in x.uses):
                found = [
                    Path([x.value, " → ", *stops], [use.local, *factors])
                    for use in x.uses_in_order
                    for stops, factors in paths[use.target]
                ]
                if len(found) <= MOST_PATHS and all(len(y.factors) <= LONGEST_PATH for y in found):
                    paths[x] = found or [Path([x.value], [])]
    return paths
