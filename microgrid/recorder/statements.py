"""Static analysis of a source file: its statements, their loops, and the variables they set."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

Syntax = ast.stmt | ast.ExceptHandler

_LOOKAHEAD = 50  # statements in a row that make no node
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
# From Python 3.12 these run in their statement's own frame, where they loop and hide variables.
_INLINED = (ast.ListComp, ast.SetComp, ast.DictComp) if sys.version_info >= (3, 12) else ()
_DEFERRED = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


class Passage(NamedTuple):
    """The evidence that a loop began a new iteration between two statements."""

    # For each loop around both, outermost first: the variables that only a new turn can change.
    indicators: list[list[str]]
    needs_a_turn: bool  # the second is earlier, or in another branch of an `if`


class FileStatements:
    """The statements of a file, in order."""

    def __init__(self, source: str) -> None:
        self.lines = source.encode().splitlines()  # Python counts columns in bytes
        self.statements: list[SourceStatement] = []
        self.sharers: dict[str, set[ast.AST]] = defaultdict(set)  # by `global` or `nonlocal`
        module = ast.parse(source)
        # Python stores these names in instructions that point at other text.
        binders = (x for x in ast.walk(module) if isinstance(x, ast.ExceptHandler | ast.MatchAs))
        self.bound_unseen = {x.name for x in binders}
        self._add(module, module, (), {})
        self.starts = [(x.syntax.lineno, x.syntax.col_offset) for x in self.statements]

    def _add(
        self,
        parent: ast.AST,
        scope: ast.AST,
        loops: tuple[SourceStatement, ...],
        branches: dict[ast.AST, bool],
    ) -> None:
        """Add the statements nested in `parent`, recursively and in source order."""
        head = self.statements[-1] if isinstance(parent, _LOOPS) else None
        for field in ("body", "cases", "handlers", "orelse", "finalbody"):
            around = (*loops, head) if head and field == "body" else loops
            taken = {**branches, parent: field == "body"} if type(parent) is ast.If else branches
            for syntax in getattr(parent, field, ()):
                if isinstance(syntax, ast.match_case):
                    self._add(syntax, scope, around, taken)
                    continue
                statement = SourceStatement(self, syntax, scope, around, taken)
                self.statements.append(statement)
                if isinstance(syntax, ast.Global | ast.Nonlocal):
                    for name in syntax.names:
                        self.sharers[name].add(scope)
                if isinstance(syntax, _SCOPES):
                    self._add(syntax, syntax, (), {})
                else:
                    self._add(syntax, scope, around, taken)
                statement.end = len(self.statements)

    def text_of(self, syntax: ast.stmt | ast.expr) -> str:
        """Return a statement or expression on one line: as typed if it fits, or else unparsed."""
        if syntax.lineno == syntax.end_lineno:
            return self.lines[syntax.lineno - 1][syntax.col_offset : syntax.end_col_offset].decode()
        return ast.unparse(syntax)


class SourceStatement:
    """A simple statement, or the head of a compound one. A loop's head is outside the loop."""

    def __init__(
        self,
        outline: FileStatements,
        syntax: Syntax,
        scope: ast.AST,
        loops: tuple[SourceStatement, ...],
        branches: dict[ast.AST, bool],
    ) -> None:
        self.outline = outline
        self.syntax = syntax
        self.scope = scope
        self.loops = loops  # the heads of those around it, outermost first
        self.branches = branches  # the side that it is on, of each `if` around it
        self.index = len(outline.statements)
        self.end = self.index + 1  # the index after its body
        self._passages: dict[SourceStatement, Passage] = {}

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
            case ast.stmt() if self.end == self.index + 1:
                return text_of(self.syntax)
        return ast.unparse(self.syntax).partition("\n")[0].removesuffix(":")

    @cached_property
    def reads(self) -> list[ast.Name | ast.Attribute]:
        """The variables and their attributes that a simple statement reads.

        A lookup such as `emb = C[ids]` makes no nodes, so `ids` counts as read where `emb` is.
        """
        own = list(_loaded(self.syntax)) if self.end == self.index + 1 else []
        names, indices = {x.id for x in own if isinstance(x, ast.Name)}, []
        for earlier in self.outline.statements[max(self.index - _LOOKAHEAD, 0) : self.index]:
            if earlier.scope is self.scope and not names.isdisjoint(earlier.stored):
                lookups = (x for x in _expressions(earlier.syntax) if isinstance(x, ast.Subscript))
                indices += [y for x in lookups for y in _loaded(x.slice)]
        return own + indices

    @cached_property
    def literals(self) -> set[object]:
        """The constants that are written in the statement."""
        return {x.value for x in _expressions(self.syntax) if isinstance(x, ast.Constant)}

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
        calls = [x for x in _expressions(self.syntax, _DEFERRED) if isinstance(x, ast.Call)]
        names = {called_name(call) for call in calls}
        if len(calls) == 1 and not self._hands_over_a_callable:
            names.add("__call__")
        return names

    @property
    def _hands_over_a_callable(self) -> bool:
        """Whether the statement has a lambda, comprehension or key= that may run many times."""
        return any(
            isinstance(x, _DEFERRED) or (isinstance(x, ast.keyword) and x.arg == "key")
            for x in _expressions(self.syntax)
        )

    @cached_property
    def hidden(self) -> set[str]:
        """The variables that the statement's inlined comprehensions shadow while they run."""
        inlined = [x for x in _expressions(self.syntax) if isinstance(x, _INLINED)]
        return {
            name
            for comprehension in inlined
            for clause in comprehension.generators
            for name in _stored(ast.walk(clause.target))
        }

    @cached_property
    def stored(self) -> set[str]:
        """The variables that the statement sets or deletes."""
        return _stored(_expressions(self.syntax, _DEFERRED)) | self._stored_midway

    @cached_property
    def _stored_midway(self) -> set[str]:
        """The variables that the statement sets with `:=`."""
        return {x.target.id for x in _expressions(self.syntax) if isinstance(x, ast.NamedExpr)}

    @cached_property
    def stored_within(self) -> set[str]:
        """The variables set by the statement or its body, and by no other function."""
        names = self._stored_between(self.index, self.end)
        return {x for x in names if self.outline.sharers.get(x, set()) <= {self.scope}}

    def _stored_between(self, start: int, end: int) -> set[str]:
        """Return the variables that this scope sets in statements `start` to `end`."""
        span = self.outline.statements[start:end]
        return {name for x in span if x.scope is self.scope for name in x.stored}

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

    def passage_to(self, after: SourceStatement) -> Passage:
        """Return how to tell whether a loop began a new iteration between this and `after`.

        That is, the variables that only a new iteration changes, and whether the order implies one.
        """
        if after not in self._passages:
            self._passages[after] = self._find_passage(after)
        return self._passages[after]

    def _find_passage(self, after: SourceStatement) -> Passage:
        shared = [a for a, b in zip(self.loops, after.loops) if a is b]
        # Within one turn of a loop, only the next loop in can have run; within one turn of the
        # innermost, only what lies between the two, with any loops that they are in alone.
        start = (*self.loops[len(shared) :], self)[0].index
        end = after.loops[len(shared)].end if len(after.loops) > len(shared) else after.index
        spans = [*((loop.index, loop.end) for loop in shared[1:]), (start, end)]
        unsure = self.hidden | after.hidden | self._stored_midway | after._stored_midway
        indicators = [
            sorted(loop.stored_within - self._stored_between(*span) - unsure)
            for loop, span in zip(shared, spans)
        ]
        is_other_branch = any(
            after.branches.get(x, side) != side for x, side in self.branches.items()
        )
        is_back_to_head = after in self.loops
        return Passage(
            indicators, not is_back_to_head and (after.index < self.index or is_other_branch)
        )

    @cached_property
    def overwriters(self) -> dict[str, int]:
        """Map each variable set here and reassigned soon after to the later statement's index."""
        found: dict[str, int] = {}
        for later in self.outline.statements[self.end : self.end + _LOOKAHEAD]:
            is_simple = isinstance(later.syntax, ast.Assign | ast.AugAssign | ast.Expr)
            if not is_simple or later._suite != self._suite:
                break
            found = dict.fromkeys(later.stored & self.stored, later.index) | found
        return found

    @property
    def _suite(self) -> object:
        """A key that adjacent statements share if the second runs whenever the first does."""
        return self.scope, self.loops, self.branches, self.syntax.col_offset

    def is_stored_on_the_way(self, name: str, loop: SourceStatement) -> bool:
        """Whether the body of `loop` may have assigned to `name` before this statement runs."""
        end = max([self.index, *(x.end for x in self.loops if x.index > loop.index)])
        return name in self._stored_between(loop.index + 1, end)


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


def _expressions(syntax: ast.AST, closed: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """Yield a statement's syntax nodes, except its body and the insides of `closed` kinds."""
    for child in ast.iter_child_nodes(syntax):
        if not isinstance(child, Syntax):
            yield child
            if not isinstance(child, closed):
                yield from _expressions(child, closed)


def _loaded(syntax: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    """Yield the variables, and the attributes of variables, that some syntax reads."""
    for x in ast.walk(syntax):
        is_variable = isinstance(x, ast.Name) or isinstance(getattr(x, "value", None), ast.Name)
        if is_variable and isinstance(x, ast.Name | ast.Attribute) and type(x.ctx) is ast.Load:
            yield x


def _stored(parts: Iterator[ast.AST]) -> set[str]:
    """Return the names of the variables that these syntax nodes set or delete."""
    return {x.id for x in parts if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
