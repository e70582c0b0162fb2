"""The grammar's atoms: numbers, names, brackets, fractions, cases, matrices and sums."""

import itertools
import re

from microgrid import ops
from microgrid.formula.calls import Calls
from microgrid.formula.cursor import CLOSERS
from microgrid.formula.errors import FormulaError, two_ways
from microgrid.formula.tokens import Token, number
from microgrid.formula.tree import Syntax, Walk

MATRICES = {f"\\begin{{{kind}matrix}}" for kind in ("", "p", "b")}
CASES = {f"\\begin{{{kind}cases}}" for kind in ("", "d")}


class Atoms(Calls):
    def leaf(self) -> Syntax | None:
        """A number or a name, if one comes next."""
        token = self.settle()
        if token.kind == "number":
            return Syntax("number", number(self.take().text), (), token.start, token.end)
        if token.kind != "name" or self.is_call():
            return None
        return self.name(self.take())

    def atom(self) -> Walk[Syntax]:
        token = self.rest[-1]
        if token.kind in ("∑", "∏") or (token.text == "Σ" and self.rest[-2].kind == "_"):
            return self._series()
        if token.kind in ("name", "library"):
            return self.call()
        if token.kind in ("|", "‖"):
            return self._bars()
        if token.kind in CLOSERS:
            return self._brackets()
        if token.text in ("\\frac", "\\sqrt"):
            return self._fraction() if token.text == "\\frac" else self._root()
        if token.text in CASES or token.text in MATRICES:
            return self._cases() if token.text in CASES else self._matrix()
        if token.kind == "command" and not token.text.startswith("\\end"):
            self.fail(f"the LaTeX command {token.text} is not supported", token)
        if token.kind in ("end", ";", "\n"):
            if self.open:
                self.fail(f"this {self.open[-1].text} is never closed", self.open[-1])
            self.fail(f"a number or a name is missing after {self.last.text}", token)
        problem = f"a number or a name is missing before {token.text}"
        raise FormulaError(problem, self.text, token.start, token.end)

    def _brackets(self) -> Walk[Syntax]:
        opener = self.enter()
        entries: list[Syntax] = [(yield self.expression())]
        while self.rest[-1].kind == ",":
            if opener.kind in ("(", "{") and len(entries) == 1 and self.rest[-3].kind != ",":
                self.refuse_decimal_comma()
            self.take()
            if self.rest[-1].kind in ("}", "]"):
                break
            if opener.kind == "{":
                self.unexpected(self.last)
            entries.append((yield self.expression()))
        is_list = self.last.kind == "," or entries[0].kind == "vector"
        self.takes(".")  # a sentence's end, inside Wikipedia's braces
        closer = self.leave()
        if opener.kind == "⟨":
            if len(entries) != 2:
                self.fail("an inner product takes two vectors, as in ⟨w, x⟩", opener, closer)
            return self.tree("call", ("dot", {}), tuple(entries), opener.start)
        if len(entries) > 1 or (opener.kind == "[" and is_list):
            return self.tree("vector", None, tuple(entries), opener.start)
        entries[0].start, entries[0].end = opener.start, closer.end
        return entries[0]

    def _bars(self) -> Walk[Syntax]:
        opener = self.enter()
        is_double = self.rest[-1].kind == "|" and not self.rest[-1].spaced
        inside: Syntax = yield self.expression()
        self.leave()
        if opener.kind == "|":
            if not (is_double and inside.detail is ops.absolute):
                return self.tree("op", ops.absolute, (inside,), opener.start)
            inside = inside.parts[0]  # ||x||
        detail: tuple[str, dict[str, int]] = ("norm", {})
        if self.takes("_"):
            order = yield self._script()
            if order.key == "F":
                detail = ("frobenius", {})
            elif order.kind != "number" or not order.detail.is_integer():
                self.fail("a norm's subscript is a whole number or F", order)
            elif order.detail != 2:
                detail = ("norm", {"ord": int(order.detail)})
        return self.tree("call", detail, (inside,), opener.start)

    def _script(self) -> Walk[Syntax]:
        """An argument as TeX takes it: a group, or else one character."""
        if self.rest[-1].kind in ("number", "word") and not self.is_command(self.rest[-1]):
            self.cut(2 if re.match(r"\d\.$|\w[\u0300-\u036f]", self.rest[-1].text) else 1)
        token = self.settle()
        tree: Syntax = (self.name(self.take()) if token.kind == "name" else self.leaf()) or (
            yield self.atom()
        )
        return tree

    def _fraction(self) -> Walk[Syntax]:
        before, command = self.last, self.take()
        above, below = (yield self._script()), (yield self._script())
        if before.kind == above.kind == below.kind == "number":
            whole, part = before.text, f"{above.detail:g}/{below.detail:g}"
            self.refuse_both((f"({whole} + {part})", f"{whole}*{part}"), before, self.last)
        return self.tree("op", ops.div, (above, below), command.start)

    def _root(self) -> Walk[Syntax]:
        command = self.take()
        degree = (yield self._brackets()) if self.rest[-1].kind == "[" else None
        radicand = yield self._script()
        if degree is None:
            return self.tree("op", ops.sqrt, (radicand,), command.start)
        exponent = self.tree("op", ops.div, (self.constant(1.0), degree), command.start)
        return self.tree("op", ops.power, (radicand, exponent), command.start)

    def _cases(self) -> Walk[Syntax]:
        opener = self.enter()
        rows: list[tuple[Syntax, Syntax]] = []
        tail: tuple[Syntax, ...] = ()
        while not (tail or (rows and self.rest[-1].text.startswith("\\end"))):
            value = yield self.expression()
            while self.takes(",", "&", ":", "if", "for", "when"):
                pass
            if self.takes("otherwise", "else"):
                tail = (value,)
            else:
                rows.append(((yield self.test()), value))
            self.takes(",", ".", ";")
            if not self.takes("\\\\"):
                break
        self.leave()
        for row in reversed(rows):
            tail = (self.tree("cases", None, row + tail, opener.start),)
        return tail[0]

    def _matrix(self) -> Walk[Syntax]:
        opener = self.enter()
        rows = [[(yield self.expression())]]
        while self.takes("&", "\\\\") and not self.rest[-1].text.startswith("\\end"):
            if self.last.kind != "&":
                rows.append([])
            rows[-1].append((yield self.expression()))
        self.leave()
        if all(len(row) == 1 for row in rows):
            return self.tree("vector", None, tuple(row[0] for row in rows), opener.start)
        vectors = tuple(self.tree("vector", None, tuple(row), opener.start) for row in rows)
        if len(vectors) == 1:
            return self.tree("transpose", "ᵀ", vectors, opener.start)
        return self.tree("vector", None, vectors, opener.start)

    def _series(self) -> Walk[Syntax]:
        sign = self.take()
        kind, counters, bounds = "prod" if sign.kind == "∏" else "sum", [], []
        if sign.kind == "∑" and self.rest[-1].kind == "(" and not self.rest[-1].spaced:
            self.rest.append(sign._replace(kind="name", text="sum"))
            if self.has_commas():
                called: Syntax = yield self.call()
                return called
            self.rest.pop()
        left_out = None
        if self.takes("_"):
            if self.rest[-1].kind == "{":
                self.enter()
                counters.append(self._counter())
                while self.takes(",") or self.rest[-1].kind == "word":
                    counters.append(self._counter())
                if self.takes("="):
                    bounds.append((yield self.sum()))
                elif self.takes("≠"):
                    left_out = yield self.sum()
                self.leave()
            else:
                counters.append(self._counter())
            if self.takes("^"):
                upper = yield self._script()
                bounds = [*(bounds or [self.constant(1.0)]), upper]
            if len(bounds) == 1:
                self.fail("write a sum as ∑_i or as ∑_{i=1}^{n}", sign, self.last)
        self.scope.counters += counters
        term: Syntax = yield self.product()
        del self.scope.counters[len(self.scope.counters) - len(counters) :]
        if kind == "prod" and term.detail is ops.div and self.text[term.start] not in "\\({":
            above, below = map(self.quote, term.parts)
            self.fail(two_ways(f"∏({above}/{below})", f"(∏{above})/{below}"), sign, term)
        if left_out:
            counter = Syntax("counter", counters[-1], (), sign.start, sign.end)
            test = self.tree("condition", "≠", (counter, left_out), sign.start)
            neutral = self.constant(float(kind == "prod"))
            term = self.tree("cases", None, (test, term, neutral), sign.start)
        if not counters:
            return self.tree("call", (kind, {}), (term,), sign.start)
        for letter in reversed(counters):
            term = self.tree("series", (kind, letter), (term, *bounds), sign.start)
        return term

    def _counter(self) -> str:
        if self.rest[-1].kind != "word":
            self.fail("a sum counts with a letter, as in ∑_i or ∑_{i=1}^{n}", self.rest[-1])
        self.cut(1)
        return self.take().text

    def is_index(self, base: Syntax) -> bool:
        """Whether the [ that comes next picks entries, as in x[0], or holds a factor."""
        if base.kind == "number" or self.last.kind == "}":
            return False
        inside = list(itertools.takewhile(lambda x: x.kind != "]", self.rest[-2:-40:-1]))
        if any(x.text in self.scope.counters for x in inside):
            return True
        kinds = "".join("x" if x.kind in ("number", "word") else x.kind for x in inside)
        has_function = any(self.starts_function(i + 2) for i in range(len(inside)))
        return bool(re.fullmatch("[-+:,x]*", kinds)) and "xx" not in kinds and not has_function

    def index(self, base: Syntax) -> Walk[Syntax]:
        self.enter()
        parts = [base]
        while len(parts) == 1 or self.takes(","):
            first: Token = self.rest[-1]
            ends: list[Syntax | None] = []
            while not ends or (len(ends) < 3 and self.takes(":")):
                is_left_out = self.rest[-1].kind == ":" or (ends and self.rest[-1].kind in ",]")
                ends.append(None if is_left_out else (yield self.sum()))
            written = tuple(x for x in ends if x)
            if len(ends) > 1:
                written = (self.tree("slice", [bool(x) for x in ends], written, first.start),)
            parts += written
        self.leave()
        return self.tree("index", None, tuple(parts), base.start)
