"""The grammar of atoms: brackets, norms, fractions, roots, cases, matrices, sums and indices."""

import itertools
import re

from microgrid import ops
from microgrid.formula.calls import Calls
from microgrid.formula.cursor import CLOSERS
from microgrid.formula.errors import FormulaError, two_ways
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Syntax, Walk

MATRICES = {f"\\begin{{{kind}matrix}}" for kind in ("", "p", "b")}
CASES = {f"\\begin{{{kind}cases}}" for kind in ("", "d")}


class Atoms(Calls):
    """The part of the parser that reads self-contained pieces, such as (…), |x| and ∑_i x_i."""

    def atom(self) -> Walk[Syntax]:
        """Parse the atom that starts at the next token, such as a bracket, call, fraction or sum.

        Raise FormulaError if no atom starts there.
        """
        token = self.next
        if token.kind in ("∑", "∏") or (token.text == "Σ" and self.after_next.kind == "_"):
            return self._series()
        if token.kind in ("name", "library"):
            return self.call()
        if token.kind in ("|", "‖"):
            return self._bars()
        if token.kind in CLOSERS:
            return self._brackets()
        if token.text == "\\frac":
            return self._fraction()
        if token.text == "\\sqrt":
            return self._root()
        if token.text in CASES:
            return self._cases()
        if token.text in MATRICES:
            return self._matrix()
        if token.kind == "command" and not token.ends_environment:
            self.fail(f"the LaTeX command {token.text} is not supported", token)
        if token.kind in ("end", ";", "\n"):
            if self.open:
                self.fail(f"this {self.open[-1].text} is never closed", self.open[-1])
            self.fail(f"a number or a name is missing after {self.last.text}", token)
        problem = f"a number or a name is missing before {token.text}"
        raise FormulaError(problem, self.text, token.start, token.end)

    def _brackets(self) -> Walk[Syntax]:
        """Parse a bracketed expression, a vector such as [1, 2], or an inner product ⟨w, x⟩."""
        opener = self.open_bracket()
        entries: list[Syntax] = [(yield self.expression())]
        while self.next.kind == ",":
            if opener.kind in ("(", "{") and len(entries) == 1 and self.rest[-3].kind != ",":
                self.refuse_decimal_comma()
            self.take()
            if self.next.kind in ("}", "]"):
                break
            if opener.kind == "{":
                self.unexpected(self.last)
            entries.append((yield self.expression()))
        is_list = self.last.kind == "," or entries[0].kind == "vector"
        self.accept(".")  # a sentence's end, inside Wikipedia's braces
        closer = self.close_bracket()
        if opener.kind == "⟨":
            if len(entries) != 2:
                self.fail("an inner product takes two vectors, as in ⟨w, x⟩", opener, closer)
            return self.tree("call", ("dot", {}), *entries, first=opener)
        if len(entries) > 1 or (opener.kind == "[" and is_list):
            return self.vector(entries, opener)
        entries[0].start, entries[0].end = opener.start, closer.end
        return entries[0]

    def _bars(self) -> Walk[Syntax]:
        """Parse an absolute value |x|, or a norm ‖x‖ with an optional subscript."""
        opener = self.open_bracket()
        is_double = self.next.kind == "|" and not self.next.spaced
        inside: Syntax = yield self.expression()
        self.close_bracket()
        if opener.kind == "|":
            if not (is_double and inside.detail is ops.absolute):
                return self.op(ops.absolute, inside, first=opener)
            inside = inside.parts[0]  # ||x||
        detail: tuple[str, dict[str, int]] = ("norm", {})
        if self.accept("_"):
            order = yield self._script()
            if order.key == "F":
                detail = ("frobenius", {})
            elif order.kind != "number" or not order.detail.is_integer():
                self.fail("a norm's subscript is a whole number or F", order)
            elif order.detail != 2:
                detail = ("norm", {"ord": int(order.detail)})
        return self.tree("call", detail, inside, first=opener)

    def _script(self) -> Walk[Syntax]:
        """Parse an argument as TeX does: a group in braces, or else a single character."""
        if self.next.kind in ("number", "word") and not self.is_command(self.next):
            self.cut(2 if re.match(r"\d\.$|\w[\u0300-\u036f]", self.next.text) else 1)
        return self.script_operand()

    def _fraction(self) -> Walk[Syntax]:
        r"""Parse \frac{a}{b}. A mixed number such as 2\frac12 is refused as ambiguous."""
        before, command = self.last, self.take()
        above, below = (yield self._script()), (yield self._script())
        if before.kind == above.kind == below.kind == "number":
            whole, part = before.text, f"{above.detail:g}/{below.detail:g}"
            self.refuse_both((f"({whole} + {part})", f"{whole}*{part}"), before, self.last)
        return self.op(ops.div, above, below, first=command)

    def _root(self) -> Walk[Syntax]:
        r"""Parse \sqrt{x} or \sqrt[n]{x}."""
        command = self.take()
        degree = (yield self._brackets()) if self.next.kind == "[" else None
        radicand = yield self._script()
        if degree is None:
            return self.op(ops.sqrt, radicand, first=command)
        exponent = self.op(ops.div, self.constant(1.0), degree, first=command)
        return self.op(ops.power, radicand, exponent, first=command)

    def _cases(self) -> Walk[Syntax]:
        """Parse a LaTeX cases environment into nested if-else trees."""
        opener = self.open_bracket()
        rows: list[tuple[Syntax, Syntax]] = []
        tail: tuple[Syntax, ...] = ()
        while not (tail or (rows and self.next.ends_environment)):
            value = yield self.expression()
            while self.accept(",", "&", ":", "if", "for", "when"):
                pass
            if self.accept("otherwise", "else"):
                tail = (value,)
            else:
                rows.append(((yield self.test()), value))
            self.accept(",", ".", ";")
            if not self.accept("\\\\"):
                break
        self.close_bracket()
        for row in reversed(rows):
            tail = (self.tree("cases", None, *row, *tail, first=opener),)
        return tail[0]

    def _matrix(self) -> Walk[Syntax]:
        """Parse a LaTeX matrix. One column gives a vector, and one row a transposed vector."""
        opener = self.open_bracket()
        rows = [[(yield self.expression())]]
        while self.accept("&", "\\\\") and not self.next.ends_environment:
            if self.last.kind != "&":
                rows.append([])
            rows[-1].append((yield self.expression()))
        self.close_bracket()
        if all(len(row) == 1 for row in rows):
            return self.vector([row[0] for row in rows], opener)
        vectors = [self.vector(row, opener) for row in rows]
        if len(vectors) == 1:
            return self.tree("transpose", "ᵀ", *vectors)
        return self.vector(vectors, opener)

    def _series(self) -> Walk[Syntax]:
        """Parse a sum ∑ or a product ∏, with its counters, bounds and term."""
        sign = self.take()
        kind, counters, bounds = "prod" if sign.kind == "∏" else "sum", [], []
        if sign.kind == "∑" and self.next.kind == "(" and not self.next.spaced:
            self.rest.append(sign._replace(kind="name", text="sum"))
            if self.has_commas():
                called: Syntax = yield self.call()
                return called
            self.rest.pop()
        left_out = None
        if self.accept("_"):
            if self.next.kind == "{":
                self.open_bracket()
                counters.append(self._counter())
                while self.accept(",") or self.next.kind == "word":
                    counters.append(self._counter())
                if self.accept("="):
                    bounds.append((yield self.sum()))
                elif self.accept("≠"):
                    left_out = yield self.sum()
                self.close_bracket()
            else:
                counters.append(self._counter())
            if self.accept("^"):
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
            test = self.tree("condition", "≠", counter, left_out, first=sign)
            neutral = self.constant(float(kind == "prod"))
            term = self.tree("cases", None, test, term, neutral, first=sign)
        if not counters:
            return self.tree("call", (kind, {}), term, first=sign)
        for letter in reversed(counters):
            term = self.tree("series", (kind, letter), term, *bounds, first=sign)
        return term

    def _counter(self) -> str:
        """Consume and return the letter that a sum counts with, such as the i of ∑_i."""
        if self.next.kind != "word":
            self.fail("a sum counts with a letter, as in ∑_i or ∑_{i=1}^{n}", self.next)
        self.cut(1)
        return self.take().text

    def is_index(self, base: Syntax) -> bool:
        """Return True if the next [ indexes `base`, as in x[0]; False for a factor, as in x[2y]."""
        if base.kind == "number" or self.last.kind == "}":
            return False
        inside = list(itertools.takewhile(lambda x: x.kind != "]", self.rest[-2:-40:-1]))
        if any(x.text in self.scope.counters for x in inside):
            return True
        kinds = "".join("x" if x.kind in ("number", "word") else x.kind for x in inside)
        has_function = any(self.starts_function(i + 2) for i in range(len(inside)))
        return bool(re.fullmatch("[-+:,x]*", kinds)) and "xx" not in kinds and not has_function

    def index(self, base: Syntax) -> Walk[Syntax]:
        """Parse the indices and slices in brackets after `base`, as in W[0, 1:]."""
        self.open_bracket()
        parts = [base]
        while len(parts) == 1 or self.accept(","):
            first: Token = self.next
            ends: list[Syntax | None] = []
            while not ends or (len(ends) < 3 and self.accept(":")):
                is_left_out = self.next.kind == ":" or (ends and self.next.kind in ",]")
                ends.append(None if is_left_out else (yield self.sum()))
            written = tuple(x for x in ends if x)
            if len(ends) > 1:
                written = (self.tree("slice", [bool(x) for x in ends], *written, first=first),)
            parts += written
        self.close_bracket()
        return self.tree("index", None, *parts, first=base)
