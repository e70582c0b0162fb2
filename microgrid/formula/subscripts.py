"""Tell subscripts that pick entries, as in z_y, from those that belong to names, as in W_h.

Only the formula's shapes show that z is an array, so it is first parsed with z_y as a name.
"""

import re
from collections.abc import Collection, Mapping

from microgrid import ops
from microgrid.formula.names import indices, joined, key, parts
from microgrid.formula.program import Program
from microgrid.formula.shapes import solve
from microgrid.formula.solver import Shape


def sort_subscripts(
    program: Program, named: Collection[str], given: Mapping[str, Shape]
) -> tuple[list[str], list[str]]:
    """Decide whether each subscripted input not in `named`, such as z_y, is an entry or a name.

    Return two lists: the arrays that are indexed (z), and the names in their own right (W_h). Raise
    FormulaError for one that could be either. `given` has the shapes already known.
    """
    shape_of, arrays, own_names = solve(program, given), [], []
    terms = {slot for x in program.trees if x.detail is ops.add for slot in x.operands}
    for name in (x for x in program.needed if x not in named):
        use = program.inputs[name]
        stem, subscript, layer = parts(re.sub(r"(?<=^\D)(?=\d)", "_", use.detail))
        if not (places := indices(subscript)):
            continue
        array = key(joined(stem, "", layer))
        is_computed = array in program.assigned and program.is_before(program.assigned[array], use)
        axes = len(
            shape_of(program.assigned[array] if is_computed else array) or given.get(array, ())
        )
        is_zeroth = places[-1] == "0"
        if not axes or (is_zeroth and program.origin(array, len(places) - 1)):
            own_names.append(name)
            continue
        may_be_power = not parts(use.detail).subscript  # x2, as a pasted x² comes out
        may_be_bias = is_zeroth and name in terms and (is_computed or array in program.inputs)
        # The x_0 of x − x_0 may be another point, but by custom the y of s − s_y is a label.
        may_be_array = len(shape_of(name)) + len(places) > axes and places[0][0] != "y"
        if may_be_power or may_be_bias or may_be_array:
            typed, entry = program.spellings[name], f"{array}[{', '.join(places)}]"
            raise use.error(
                f"{typed} could be an entry of {array}, or an input of its own: "
                f"write {entry}, or give it a value",
                [typed],
                rewrites=[entry],
            )
        arrays.append(array)
    return arrays, own_names
