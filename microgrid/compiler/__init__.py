"""The compiler: trace a function once into a `Program`, and run that in place of the function.

The stages, in order::

    arguments   splits the arguments into a structure (the cache key) and their numbers
    capture     traces the function and checks its side effects: a Program, or Obstacles
    program     holds the trace as numbered steps
    passes      writes the forward and backward passes of those steps as terms
    python/     runs the terms as Python, on one point or on NumPy's arrays
    tape/       runs the steps as array instructions, on NumPy or as `native/` code

`compiled` holds the callable that `mg.compile` returns. Training uses the same stages.
"""

from microgrid.compiler.compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
