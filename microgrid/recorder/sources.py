"""Find a frame's source code, and tell the user's code from that of libraries."""

import ast
import dis
import functools
import linecache
import site
import sysconfig
import warnings
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from microgrid.recorder.statements import FileStatements, SourceStatement

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (
        str(Path(__file__).parent.parent),
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
    )
]
# Modules and functions whose lines and variables give PyTorch's larger layers their structure.
_LIKE_USERS_CODE = {
    "microgrid.bridges.pytorch.layers",
    "torch.nn.modules.transformer",
    "multi_head_attention_forward",
}
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "_pydevd_sys_monitoring")
_EXPRESSIONS = ("<lambda>", "<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
_VARIABLE_INSTRUCTIONS = {
    f"{verb}_{place}"
    for verb in ("LOAD", "STORE")
    for place in ("FAST", "FAST_BORROW", "NAME", "GLOBAL", "DEREF")
}


class Listing(NamedTuple):
    """The source of one function, module or cell, with an item for each two bytes of its code."""

    statements: list[SourceStatement]
    positions: list[Any]  # the first and last line, and the first and last column


def is_expression(code: CodeType) -> bool:
    """Whether this is the code of a lambda, a comprehension or a generator expression."""
    return code.co_name in _EXPRESSIONS


def is_debugger(frame: FrameType) -> bool:
    return _package_of(frame) in _DEBUGGERS and is_library(frame)


def is_library(frame: FrameType) -> bool:
    """Whether a frame runs library code, whose lines get no blocks of their own."""
    filename = frame.f_code.co_filename
    if {frame.f_globals.get("__name__"), frame.f_code.co_name} & _LIKE_USERS_CODE:
        return False
    if filename.startswith("<"):
        return filename.startswith("<frozen ") or _package_of(frame) == "microgrid"
    return _is_installed(filename)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@functools.lru_cache(1024)
def _is_installed(filename: str) -> bool:
    """Whether a file is part of microgrid, the standard library or an installed package."""
    path = Path(filename).resolve()
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))


def listing_of(frame: FrameType) -> Listing | None:
    """Return the map from a frame's bytecode to its statements.

    Return None if its source is missing or has been edited.
    """
    return _listing(frame.f_code, _source_of(frame))


def _source_of(frame: FrameType) -> str:
    """Return the text of the file or cell that a frame runs, or "" if it cannot be found."""
    filename = frame.f_code.co_filename
    if filename.startswith("<timed "):
        return _timed_source(frame)
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, frame.f_globals)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # the REPL's, from Python 3.13
        lines = linecache._getlines_from_code(frame.f_code)
    return "".join(lines)


def _timed_source(frame: FrameType | None) -> str:
    """Return the text of a `%%time` cell, which IPython keeps in a variable of its own."""
    while frame is not None:
        if frame.f_code.co_name == "time" and _package_of(frame) == "IPython":
            return str(frame.f_locals.get("expr", ""))
        frame = frame.f_back
    return ""


_outline = functools.lru_cache(64)(FileStatements)


@functools.lru_cache(512)
def _listing(code: CodeType, source: str) -> Listing | None:
    """Return the Listing of some code, or None if `source` is not what it was compiled from."""
    positions = list(code.co_positions())
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled this
            outline = _outline(source)
        statements = [outline.statement_at(line, column) for line, _, column, _ in positions]
        return Listing(statements, positions) if _matches(code, statements, outline) else None
    except (SyntaxError, ValueError, RecursionError, IndexError):  # the last, if it is too short
        return None


def _matches(code: CodeType, statements: list[SourceStatement], outline: FileStatements) -> bool:
    """Whether the source still matches the bytecode, judging by its variables and operators."""
    for instruction in dis.get_instructions(code):
        positions: Any = instruction.positions
        line, last_line, start, end = positions
        if not line or line != last_line or None in positions:
            continue
        if isinstance(statements[instruction.offset // 2].syntax, ast.Assert):
            continue  # pytest rewrites these
        text = outline.lines[line - 1][start:end].decode(errors="replace")
        if instruction.opname == "BINARY_OP":
            if instruction.argrepr[0] not in text:
                return False
        elif instruction.opname in _VARIABLE_INSTRUCTIONS:
            name = instruction.argval
            is_typed = name.isidentifier() and "__" not in name and name not in outline.bound_unseen
            if is_typed and end - start == len(name) and text != name:
                return False
    return True
