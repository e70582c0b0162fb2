"""A check on a small graph: each gradient again, as a sum over its paths to the output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from microgrid import ops
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Paragraph, Passage, Table
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.writing import in_cells
from microgrid.symbolic.term import Term, added, chained
from microgrid.symbolic.writer import Line

MOST_PATHS = 6  # of one input, for them to be listed one by one
LONGEST_PATH = 12


def check_by_paths(
    derivation: Derivation, wrt: Sequence[Quantity], digits: int
) -> Iterator[Passage]:
    """Yield a table that checks each gradient in `wrt` as a sum of products along its paths.

    Yield nothing if the paths are too many or too long, or the check would be trivial.
    """
    paths = _paths(derivation)
    if all(x in paths for x in wrt) and any(len(paths[x][0]) > 1 for x in wrt):
        check = "As a check, multiply the local gradients along each path, and add the paths."
        yield Paragraph([check])
        rows = [row for x in wrt for row in _path_rows(derivation, x, paths[x], digits)]
        yield Table(["Path", "Local gradients", "Product"], rows)


def _path_rows(
    derivation: Derivation, x: Quantity, paths: list[list[Use]], digits: int
) -> Iterator[list[Line]]:
    products = []
    for path in paths:
        stops = [part for use in path if use.target for part in (" → ", use.target.value)]
        factors = [use.local for use in path if use.local is not None]
        product = chained(ops.mul, factors or [Term(1.0)])
        products.append(derivation.known(product.number, "grad"))
        yield [[x.value, *stops], *in_cells(product, products[-1], digits)]
    if len(paths) > 1:
        yield [["all paths from ", x.value], *in_cells(added(products), x.grad, digits)]


def _paths(derivation: Derivation) -> dict[Quantity, list[list[Use]]]:
    """Map each scalar quantity to its paths to the output, each a list of uses.

    Quantities with too many paths, or too long a one, are left out.
    """
    paths: dict[Quantity, list[list[Use]]] = {}
    for x in (x for stage in reversed(derivation.stages) for x in stage.quantities if not x.shape):
        if all(use.target in paths and not use.stopped for use in x.uses):
            uses = x.uses_in_order
            found = [[use, *rest] for use in uses if use.target for rest in paths[use.target]]
            if len(found) <= MOST_PATHS and all(len(path) <= LONGEST_PATH for path in found):
                paths[x] = found or [[]]
    return paths
