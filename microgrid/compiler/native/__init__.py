"""The native back end: machine code for tapes and formulas, made with llvmlite.

Only this module can be imported without llvmlite. The others are::

    ir       writes LLVM's intermediate representation, by arithmetic on registers
    maths    turns a Formula's terms into instructions, with vector exp, log and sin
    kernels  has a function for each kind of instruction, and the loop that calls them
    library  compiles the kernels and caches them
    runner   encodes a tape for that loop; its `Loop` runs one formula over whole arrays
"""

import importlib
from typing import Any


def load() -> Any:
    """Import and return the `runner` module, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module("microgrid.compiler.native.runner")
    except (ImportError, OSError) as error:  # the second if its library does not load
        raise ImportError(
            f'jit=True needs llvmlite ({error}): run pip install ".[jit]" in your clone'
        ) from error


def is_available() -> bool:
    """Return whether llvmlite is installed and can run native code here."""
    try:
        load()
    except ImportError:
        return False
    return True
