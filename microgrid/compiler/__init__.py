"""Trace a function once, write out its forward and backward passes, and run that code.

`trace` records the graph, `routine` turns it into `terms` with the table's rules, `source` spells
the terms in Python, and `compiled` runs that on points, on `batches` or through `jit`.
`guard` says whether a function may be traced at all, and whether its trace still holds.
"""

from microgrid.compiler.compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
