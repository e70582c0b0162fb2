"""Find a frame's source code, and tell the user's code from that of libraries."""

import ast
import bisect
import dis
import functools
import linecache
import site
import sys
import sysconfig
import warnings
from pathlib import Path
from types import CodeType, FrameType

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


class Listing:
    """Maps the bytecode of one function, module or cell to the statements of its source."""

    def __init__(self, code: CodeType, outline: FileStatements) -> None:
        self._positions = list(code.co_positions())
        self._outline = outline
        self.statement_at = functools.cache(self._find_statement)

    def _find_statement(self, offset: int) -> SourceStatement:
        """Return the statement that the instruction at this bytecode offset belongs to."""
        line, _, column, _ = self._positions[offset // 2]
        place = (line or 0, sys.maxsize if column is None else column)
        index = bisect.bisect_right(self._outline.starts, place)
        return self._outline.statements[max(index - 1, 0)]

    def end_at(self, offset: int) -> tuple[int | None, int | None]:
        """Return the line and column at which an instruction's expression ends."""
        _, line, _, column = self._positions[offset // 2]
        return line, column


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


@functools.lru_cache(512)
def _listing(code: CodeType, source: str) -> Listing | None:
    outline = _outline(source)
    if outline is None or not outline.statements:
        return None
    listing = Listing(code, outline)
    return listing if _matches(code, listing, outline) else None


@functools.lru_cache(64)
def _outline(source: str) -> FileStatements | None:
    """Parse source text into statements, or return None if it does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled this
            return FileStatements(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _matches(code: CodeType, listing: Listing, outline: FileStatements) -> bool:
    """Whether the source still matches the bytecode, judging by its variables and operators."""
    lines = outline.lines
    for instruction in dis.get_instructions(code):
        line, last_line, start, end = instruction.positions or (None,) * 4
        if line and line > len(lines):
            return False
        if not line or line != last_line or start is None or end is None:
            continue
        if isinstance(listing.statement_at(instruction.offset).syntax, ast.Assert):
            continue  # pytest rewrites these
        text = lines[line - 1][start:end].decode(errors="replace")
        if instruction.opname == "BINARY_OP":
            if instruction.argrepr[0] not in text:
                return False
        elif instruction.opname in _VARIABLE_INSTRUCTIONS:
            name = instruction.argval
            is_typed = name.isidentifier() and "__" not in name and name not in outline.bound_unseen
            if is_typed and end - start == len(name) and text != name:
                return False
    return True
