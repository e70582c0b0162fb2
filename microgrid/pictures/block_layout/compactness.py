"""How much detail the boxes show. To save room, inputs lose their numbers before steps do."""

from typing import Literal, NamedTuple

from microgrid.pictures import cells
from microgrid.scene.scene import Box, Edge

# Every number and each use's share of a gradient; every number; small heat maps; shapes alone.
Form = Literal["shares", "numbers", "maps", "shapes"]


class Compactness(NamedTuple):
    """One level of detail: the form that each kind of box takes, and where text wraps."""

    input_matrices: Form
    input_vectors: Form
    step_matrices: Form = "numbers"
    step_vectors: Form = "numbers"
    line: int = 36  # characters, at which a title wraps
    longest_rule: int = 56  # characters; a longer rule stands beneath the picture, by its number

    def form(self, box: Box) -> Form:
        """Return "shares", "numbers", "maps" or "shapes": how a box shows at this level.

        It depends on whether the box is an input and has a matrix. A scalar input keeps its digits.
        """
        arrays = [number for number in box.numbers if number.shape]
        has_matrix = any(cells.is_heat_map(x) or cells.rows_and_columns(x)[0] > 1 for x in arrays)
        if not is_input(box):
            return self.step_matrices if has_matrix else self.step_vectors
        if arrays and len(cells.shown_numbers(box)) < len(box.numbers):
            return "shapes"  # all the names say more than the numbers of the first and the last
        form = self.input_matrices if has_matrix else self.input_vectors
        return form if arrays or form == "shares" else "numbers"


COMPACTNESSES = (  # from the most detail to the least
    Compactness("shares", "shares"),
    Compactness("numbers", "numbers"),
    Compactness("maps", "numbers"),
    Compactness("shapes", "numbers"),
    Compactness("shapes", "shapes"),
    Compactness("shapes", "shapes", line=24),
    Compactness("shapes", "shapes", "maps"),
    Compactness("shapes", "shapes", "maps", line=24),
    Compactness("shapes", "shapes", "maps", "maps", line=24),
    Compactness("shapes", "shapes", "maps", "maps", line=24, longest_rule=12),
)


class Fit(NamedTuple):
    """What a picture gives up to fit its page: detail in boxes, and labels on arrows."""

    level: int = 0  # in COMPACTNESSES
    boxed: frozenset[Edge] = frozenset()  # edges whose labels stand in their sources' boxes


FULL_DETAIL = Fit()


def is_input(box: Box) -> bool:
    """Whether a box is an input or a constant, and not a step of the computation."""
    return box.kind in ("input", "constant")
