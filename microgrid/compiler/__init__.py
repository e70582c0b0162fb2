"""Capture a function once as a `Program`, and run that in place of the function.

    arguments   flatten(arguments) → a structure, which is the cache's key, and its numbers
    capture     trace the function and judge its effects → a Program, or Obstacles
    program     the trace as numbered steps
    source      a Program as Python, for one point or for NumPy's arrays
    tape        a Program as instructions, which NumPy or `native` code runs

`compiled` is the callable that `mg.compile` gives. Training uses the same pipeline.
"""

from microgrid.compiler.compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
