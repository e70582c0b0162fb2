"""Machine code for tapes and formulas, through llvmlite.

    ir       LLVM's text, written by arithmetic on registers
    maths    a Formula's terms as instructions, with exp, log and sin on whole vectors
    kernels  a function for each kind of instruction, and the loop that calls them
    library  compiles those, and keeps them
    runner   encodes a tape for that loop; `Loop` runs one formula over whole arrays

This module alone imports without llvmlite.
"""

import importlib
from typing import Any


def load() -> Any:
    """The module `runner`."""
    try:
        return importlib.import_module("microgrid.compiler.native.runner")
    except (ImportError, OSError) as error:  # the second if its library does not load
        raise ImportError(
            f'jit=True needs llvmlite ({error}): run pip install ".[jit]" in your clone'
        ) from error


def is_available() -> bool:
    try:
        load()
    except ImportError:
        return False
    return True
