"""Static analysis of a source file: its statements, their loops, and the variables they set."""

from __future__ import annotations

import ast
import bisect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

_STATEMENTS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_LOOKAHEAD = 50  # statements in a row that make no node
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
# From Python 3.12 these run in their statement's own frame, where they loop and hide variables.
_INLINED = (ast.ListComp, ast.SetComp, ast.DictComp) if sys.version_info >= (3, 12) else ()
_DEFERRED = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


class FileStatements:
    """The statements of a file, which can be looked up by their position."""

    def __init__(self, source: str) -> None:
        self.lines = source.encode().splitlines()  # Python counts columns in bytes
        module = ast.parse(source)
        # Python stores these names in instructions that point at other text.
        binders = (x for x in ast.walk(module) if isinstance(x, ast.ExceptHandler | ast.MatchAs))
        self.bound_unseen = {x.name for x in binders}
        self.sharers: list[SourceStatement] = []  # the `global` and `nonlocal` statements
        self._statements: list[SourceStatement] = []
        self._starts: list[tuple[int, int]] = []
        self._add_body(module, None, [])

    def _add_body(
        self, parent: ast.AST, head: SourceStatement | None, scope: list[SourceStatement]
    ) -> None:
        """Add the statements nested in `parent`, in order. `head` is None if it begins a scope."""
        for field in ("body", "cases", "handlers", "orelse", "finalbody"):
            suites = {**head.suites, head: field} if head else {}
            for syntax in getattr(parent, field, ()):
                statement = SourceStatement(self, syntax, suites, scope, len(scope))
                start = getattr(syntax, "pattern", syntax)  # a `case` has no position of its own
                scope.append(statement)
                self._statements.append(statement)
                self._starts.append((start.lineno, start.col_offset))
                if isinstance(syntax, ast.Global | ast.Nonlocal):
                    self.sharers.append(statement)
                if isinstance(syntax, _SCOPES):
                    self._add_body(syntax, None, [])
                else:
                    self._add_body(syntax, statement, scope)
                statement.end = len(scope)

    def statement_at(self, line: int | None, column: int | None) -> SourceStatement:
        """Return the last statement that starts at or before this position."""
        place = (line or 0, sys.maxsize if column is None else column)
        return self._statements[max(bisect.bisect_right(self._starts, place) - 1, 0)]

    def text_of(self, syntax: ast.stmt | ast.expr) -> str:
        """Return a statement or expression on one line: as typed if it fits, or else unparsed."""
        if syntax.lineno == syntax.end_lineno:
            return self.lines[syntax.lineno - 1][syntax.col_offset : syntax.end_col_offset].decode()
        return ast.unparse(syntax)


@dataclass(eq=False)
class SourceStatement:
    """A simple statement, or the head of a compound one. A loop's head is outside the loop."""

    outline: FileStatements
    syntax: Any
    suites: dict[SourceStatement, str]  # each head around it, and the part that it is in: "orelse"
    scope: list[SourceStatement]  # all the statements of its function, class or module
    index: int  # in `scope`
    end: int = 0  # the index after its body

    @cached_property
    def loops(self) -> list[SourceStatement]:
        """The heads of the loops around the statement, outermost first."""
        bodies = (head for head, part in self.suites.items() if part == "body")
        return [head for head in bodies if isinstance(head.syntax, _LOOPS)]

    @cached_property
    def text(self) -> str:
        """The statement's source on one line. For a compound statement, only its head."""
        text_of = self.outline.text_of
        match self.syntax:
            case ast.For(target, items) | ast.AsyncFor(target, items):
                return f"for {text_of(target)} in {text_of(items)}"
            case ast.While(test):
                return f"while {text_of(test)}"
            case ast.If(test):
                return f"if {text_of(test)}"
        if self._has_body:
            return ast.unparse(self.syntax).partition("\n")[0].removesuffix(":")
        return text_of(self.syntax)

    @property
    def _has_body(self) -> bool:
        return isinstance(self.syntax, _SCOPES) or self.end > self.index + 1

    def _parts(self, kind: Any = ast.AST, closed: tuple[type, ...] = ()) -> list[Any]:
        """List the statement's syntax nodes of one kind, except in its body or a `closed` kind."""
        return [x for x in _expressions(self.syntax, closed) if isinstance(x, kind)]

    @cached_property
    def reads(self) -> list[ast.Name | ast.Attribute]:
        """The variables and their attributes that a simple statement reads.

        A lookup such as `emb = C[ids]` makes no nodes, so `ids` counts as read where `emb` is.
        """
        own = [] if self._has_body else _loaded(self.syntax)
        indices = []
        names = {x.id for x in own if isinstance(x, ast.Name)}
        for earlier in self.scope[: self.index][-_LOOKAHEAD:]:
            if names & earlier.stored:
                for lookup in earlier._parts(ast.Subscript):
                    indices += _loaded(lookup.slice)
        return own + indices

    @cached_property
    def literals(self) -> set[object]:
        """The constants that are written in the statement."""
        return {x.value for x in self._parts(ast.Constant)}

    @cached_property
    def targets(self) -> list[ast.expr]:
        """The expressions that the statement assigns to. `xs.append(…)` counts as a new item."""
        match self.syntax:
            case ast.Assign([target, *_]) | ast.AugAssign(target) | ast.AnnAssign(target):
                return list(unpacked(target))
            case ast.Expr(ast.Call(ast.Attribute(attr="append"), [_]) as call):
                return [call]
        return []

    @cached_property
    def final_call(self) -> ast.Call | None:
        """The call whose result the statement assigns, appends or returns unchanged, if any."""
        value = getattr(self.syntax, "value", None)
        if isinstance(value, ast.Call) and value in self.targets:
            value = value.args[0]
        if isinstance(value, ast.Call) and not isinstance(self.syntax, ast.AugAssign):
            return value
        return None

    @cached_property
    def callees(self) -> set[str]:
        """The names of the functions that the statement calls, outside lambdas and comprehensions.

        "__call__" is included if there is just one call, which may be of an object.
        """
        calls = self._parts(ast.Call, _DEFERRED)
        names = set(map(called_name, calls))
        # A lambda, a comprehension or a key= may call an object many times.
        repeats = self._parts(_DEFERRED) or any(x.arg == "key" for x in self._parts(ast.keyword))
        return names | {"__call__"} if len(calls) == 1 and not repeats else names

    @cached_property
    def hidden(self) -> set[str]:
        """The variables that the statement's inlined comprehensions shadow while they run."""
        clauses = (clause for x in self._parts(_INLINED) for clause in x.generators)
        return _stored(x for clause in clauses for x in ast.walk(clause.target))

    @cached_property
    def stored(self) -> set[str]:
        """The variables that the statement sets or deletes."""
        return _stored(self._parts(closed=_DEFERRED)) | self.stored_midway

    @cached_property
    def stored_midway(self) -> set[str]:
        """The variables that the statement sets with `:=`."""
        return {x.target.id for x in self._parts(ast.NamedExpr)}

    @cached_property
    def stored_within(self) -> set[str]:
        """The variables set by the statement or its body, and by no other function."""
        shared = (x.syntax.names for x in self.outline.sharers if x.scope is not self.scope)
        return self.stored_between(self.index, self.end).difference(*shared)

    def stored_between(self, start: int, end: int) -> set[str]:
        """Return the variables that this scope sets in statements `start` to `end`."""
        return {name for x in self.scope[start:end] for name in x.stored}

    @cached_property
    def counter(self) -> str | None:
        """The variable of a `range` or `enumerate` loop, which falls only if the loop restarts."""
        match self.syntax:
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _])):
                return name
            case ast.For(ast.Tuple([ast.Name(name), _]), ast.Call(ast.Name("enumerate"))):
                return name
        return None

    @cached_property
    def variable(self) -> str | None:
        """The loop variable whose value names each iteration's block, if there is one."""
        target = getattr(self.syntax, "target", None)
        name = target.id if isinstance(target, ast.Name) else self.counter
        return None if name == "_" else name

    def keeps_variable_until(self, inner: SourceStatement) -> bool:
        """Whether this loop's body is sure not to have set its variable before `inner` runs."""
        end = max([inner.index, *(x.end for x in inner.loops if x.index > self.index)])
        return self.variable not in self.stored_between(self.index + 1, end)


class Passage(NamedTuple):
    """What can be told about a frame that was at one statement, and is next seen at another."""

    # For each loop around both, outermost first: the variables that only a new turn can change.
    indicators: list[set[str]]
    counters: list[Any]  # and its counter, if that is among them, or else None
    needs_a_turn: bool  # the second is earlier, or in another branch of an `if`
    overwritten: set[str]  # the variables that are sure to have been set again on the way


@lru_cache(4096)
def passage_between(before: SourceStatement, after: SourceStatement) -> Passage:
    """Return the Passage from one statement to another."""
    shared = [loop for loop in before.loops if loop in after.loops]
    # Within one turn of a loop, only the next loop in can have run; within one turn of the
    # innermost, only what lies between the two, with any loops that they are in alone.
    left, entered = before.loops[len(shared) :], after.loops[len(shared) :]
    between = (left[0] if left else before).index, entered[0].end if entered else after.index
    spans = [*((loop.index, loop.end) for loop in shared[1:]), between]
    unsure = before.hidden | after.hidden | before.stored_midway | after.stored_midway
    indicators = [
        loop.stored_within - loop.stored_between(*span) - unsure
        for loop, span in zip(shared, spans)
    ]
    counters = [x.counter if x.counter in names else None for x, names in zip(shared, indicators)]
    is_other_branch = any(
        type(head.syntax) is ast.If and after.suites.get(head, part) != part
        for head, part in before.suites.items()
    )
    needs_a_turn = after not in before.loops and (after.index < before.index or is_other_branch)
    return Passage(indicators, counters, needs_a_turn, _overwritten(before, after))


def _overwritten(before: SourceStatement, after: SourceStatement) -> set[str]:
    """Return the variables set by the statements that must have run between these two."""
    names: set[str] = set()
    for later in before.scope[before.end : before.end + _LOOKAHEAD]:
        is_simple = isinstance(later.syntax, ast.Assign | ast.AugAssign | ast.Expr)
        is_reached = before.index <= after.index <= later.index
        if is_reached or not is_simple or later.suites is not before.suites:
            break
        names |= later.stored
    return names


def unpacked(target: ast.expr) -> Iterator[ast.expr]:
    """Yield the single targets in an unpacking such as `a, (b, *c)`."""
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from unpacked(part)
    else:
        yield target.value if isinstance(target, ast.Starred) else target


def called_name(call: ast.Call) -> str:
    """Return the name of the function or method that a call calls, or "" if it has none."""
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


def _expressions(syntax: ast.AST, closed: tuple[type, ...]) -> Iterator[ast.AST]:
    """Yield a statement's syntax nodes, except its body and the insides of `closed` kinds."""
    for child in ast.iter_child_nodes(syntax):
        if not isinstance(child, _STATEMENTS):
            yield child
            if not isinstance(child, closed):
                yield from _expressions(child, closed)


def _loaded(syntax: ast.AST) -> list[ast.Name | ast.Attribute]:
    """List the syntax nodes that read a variable, or an attribute of a variable."""
    found = []
    for x in ast.walk(syntax):
        match x:
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ast.Name(), ctx=ast.Load()):
                found.append(x)
    return found


def _stored(parts: Iterable[ast.AST]) -> set[str]:
    """Return the names of the variables that these syntax nodes set or delete."""
    return {x.id for x in parts if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
