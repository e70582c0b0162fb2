"""Formulas: one kind of expression, two sets of rules for it, and one writer with dialects.

A rule from the table of ops, run on a `term.Term`, spells itself out. It is simplified by the
`exact` rules if it is to become code, and by the `tidy` ones too if it is for a reader. The
`writer` brackets it, as plain text or in a dialect such as `latex`, `mathml` or `python`.

`arrays` is the notation for vectors and matrices, and `rounding` puts numbers into a formula.
`expressions`, `forms` and `spelling` go to SymPy and back.
"""
