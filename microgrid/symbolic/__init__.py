"""Symbolic expressions: how they are built, simplified and written out.

Running an op's rule on a `term.Term` in place of a number builds the rule's formula. The `exact`
rules simplify a formula that will become code, and the `tidy` rules one that a person will read. A
`writer` adds the brackets and spells the formula as plain text, `latex`, `mathml` or `python`.

`arrays`, `array_ops` and `views` are the notation for vectors and matrices, and `rounding` puts
numbers into a formula. `to_sympy`, `sympy_forms` and `from_sympy` find closed forms with SymPy.
"""
