"""The grammar of atoms: brackets, norms, fractions, roots, cases, matrices, sums and indices."""

import itertools
import re

from microgrid import ops
from microgrid.formula.calls import Calls
from microgrid.formula.cursor import CLOSERS, unexpected
from microgrid.formula.errors import two_ways
from microgrid.formula.latex import accent_before
from microgrid.formula.tree import Series, Syntax, Walk


class Atoms(Calls):
    """The part of the parser that reads self-contained pieces, such as (…), |x| and ∑_i x_i."""

    def atom(self) -> Walk:
        """Parse the atom that starts at the next token, such as a bracket, call, fraction or sum.

        The tree's span takes in the whole atom, with its brackets. Raise FormulaError if no atom
        starts there.
        """
        token = self.next
        if rule := _RULES.get(token.kind) or _RULES.get(token.text):
            tree = yield rule(self)
            tree.start, tree.end = token.start, self.last.end
            return tree
        if token.kind == "command":
            raise token.error(f"the LaTeX command {token.text} is not supported")
        place = f"after {self.last}" if token.kind in ("end", ";", "\n") else f"before {token}"
        raise token.error(f"a number or a name is missing {place}")

    def _brackets(self) -> Walk:
        """Parse a bracketed expression, a vector such as [1, 2], or an inner product ⟨w, x⟩."""
        opener = self.open_bracket()
        entries = [(yield self.expression())]
        while self.next.kind == ",":
            if opener.kind in "({" and len(entries) == 1 and self.rest[-3].kind != ",":
                self.refuse_decimal_comma()
            self.take()
            if self.next.kind in "}]":
                break
            if opener.kind == "{":
                raise unexpected(self.last)
            entries.append((yield self.expression()))
        is_list = self.last.kind == "," or entries[0].kind == "vector"
        self.accept(".")  # a sentence's end, inside Wikipedia's braces
        self.close_bracket()
        if opener.kind == "⟨":
            if len(entries) != 2:
                raise opener.to(self.last).error("an inner product takes two vectors, as in ⟨w, x⟩")
            return self.tree("call", ("dot", {}), *entries)
        if len(entries) > 1 or (opener.kind == "[" and is_list):
            return self.vector(entries)
        if opener.kind == "{" and (accent := accent_before(opener.source, opener.start)):
            self._refuse_accent_over(entries[0], accent)
        return entries[0]

    def _refuse_accent_over(self, tree: Syntax, accent: str) -> None:
        r"""Refuse an accent over more than a name, as in \overline{x^2}, which is no power of x̄."""
        if accent.endswith("hat") and tree.detail is ops.power:  # an estimate, as in \hat{\sigma^2}
            tree = tree.parts[0]
        if tree.kind not in ("name", "entry", "member", "index"):
            raise tree.error(
                f"\\{accent} is read only over a name. For a mean write mean(…), or else give "
                "this part a name of its own"
            )

    def _bars(self) -> Walk:
        """Parse an absolute value |x|, or a norm ‖x‖ with an optional subscript."""
        opener = self.open_bracket()
        is_double = self.next.kind == "|" and not self.next.spaced
        inside = yield self.expression()
        self.close_bracket()
        if opener.kind == "|":
            if not (is_double and inside.detail is ops.absolute):
                return self.op(ops.absolute, inside)
            inside = inside.parts[0]  # ||x||
        order = (yield self._script()) if self.accept("_") else self.constant(2.0)
        if order.key == "F":
            return self.tree("call", ("frobenius", {}), inside)
        if order.kind != "number" or not order.detail.is_integer():
            raise order.error("a norm's subscript is a whole number or F")
        options = {} if order.detail == 2 else {"ord": int(order.detail)}
        return self.tree("call", ("norm", options), inside)

    def _script(self) -> Walk:
        """Parse an argument as TeX does: a group in braces, or else a single character."""
        token = self.next
        if token.kind in ("number", "word") and not token.is_command:
            first, *_ = re.findall(r"^\d\.$|.[\u0300-\u036f]*", token.text)  # with its accents
            self.cut(len(first))
        return self.script_operand()

    def _fraction(self) -> Walk:
        r"""Parse \frac{a}{b}. A mixed number such as 2\frac12 is refused as ambiguous."""
        before, _ = self.last, self.take()
        above, below = (yield self._script()), (yield self._script())
        if before.kind == above.kind == below.kind == "number":
            part = f"{above.detail:g}/{below.detail:g}"
            raise before.to(self.last).ambiguous(f"({before} + {part})", f"{before}*{part}")
        return self.op(ops.div, above, below)

    def _root(self) -> Walk:
        r"""Parse \sqrt{x} or \sqrt[n]{x}."""
        self.take()
        if self.next.kind != "[":
            return self.op(ops.sqrt, (yield self._script()))
        exponent = self.op(ops.div, self.constant(1.0), (yield self.atom()))
        return self.op(ops.power, (yield self._script()), exponent)

    def _cases(self) -> Walk:
        """Parse a LaTeX cases environment into nested if-else trees."""
        self.open_bracket()
        tree = yield self._rows_of_cases()
        self.close_bracket()
        return tree

    def _rows_of_cases(self) -> Walk:
        """Parse one row of cases, and the rows below it as what holds otherwise."""
        value = yield self.expression()
        while self.accept(",", "&", ":", "if", "for", "when"):
            pass
        condition = None if self.accept("otherwise", "else") else (yield self.test())
        self.accept(",", ".", ";")
        has_more = self.accept("\\\\") and self.next.kind != "ending"
        if condition and has_more:
            return self.cases(condition, value, (yield self._rows_of_cases()))
        return self.cases(condition, value) if condition else value

    def _matrix(self) -> Walk:
        """Parse a LaTeX matrix. One column gives a vector, and one row a transposed vector."""
        self.open_bracket()
        rows: list[list[Syntax]] = []
        while not rows or (self.accept("&", "\\\\") and self.next.kind != "ending"):
            if self.last.kind != "&":
                rows.append([])
            rows[-1].append((yield self.expression()))
        self.close_bracket()
        if all(len(row) == 1 for row in rows):
            return self.vector([row[0] for row in rows])
        vectors = list(map(self.vector, rows))
        return self.vector(vectors) if rows[1:] else self.tree("transpose", "ᵀ", *vectors)

    def _series(self) -> Walk:
        """Parse a sum ∑ or a product ∏, with its counters, bounds and term."""
        following, is_product = self.after_next, self.next.kind == "∏"
        if following.kind == "(" and not (following.spaced or is_product) and self.has_commas():
            return (yield self.arguments(self.take(), ops.total, []))
        sign, letters, bounds, left_out = self.take(), [], [], None
        if self.accept("_"):
            is_braced = self.next.kind == "{" and self.open_bracket()
            letters.append(self._counter())
            if is_braced:
                while self.accept(",") or self.next.kind == "word":
                    letters.append(self._counter())
                if self.accept("="):
                    bounds.append((yield self.sum()))
                elif self.accept("≠"):
                    left_out = yield self.sum()
                self.close_bracket()
            if self.accept("^"):
                bounds = [*(bounds or [self.constant(1.0)]), (yield self._script())]
            if len(bounds) == 1:
                raise sign.to(self.last).error("write a sum as ∑_i or as ∑_{i=1}^{n}")
        origin = int(bool(bounds) and bounds[0].detail == 1)
        sums, outer = [Series(is_product, x, origin, []) for x in letters], self.scope.counters
        self.scope.counters = outer | dict(zip(letters, sums))
        term = yield self.product()
        self.scope.counters = outer
        if is_product and term.detail is ops.div and self.text[term.start] not in "\\({":
            above, below = term.parts
            raise sign.to(term).error(two_ways(f"∏({above}/{below})", f"(∏{above})/{below}"))
        if left_out:
            counter = self.tree("counter", sums[-1], first=sign)
            test = self.tree("indicator", "≠", counter, left_out)
            term = self.cases(test, term, self.constant(float(is_product)))
        for series in reversed(sums):
            term = self.tree("series", series, inner=(term, *bounds), first=sign)
        return term if sums else self.tree("call", ("prod" if is_product else "sum", {}), term)

    def _counter(self) -> str:
        """Consume and return the letter that a sum counts with, such as the i of ∑_i."""
        if self.next.kind != "word":
            raise self.next.error("a sum counts with a letter, as in ∑_i or ∑_{i=1}^{n}")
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
        return not (has_function or re.search("xx|[^-+:,x]", kinds))

    def index(self, base: Syntax) -> Walk:
        """Parse the indices and slices in brackets after `base`, as in W[0, 1:]."""
        opener, parts = self.open_bracket(), [base]
        while len(parts) == 1 or self.accept(","):
            ends = [None if self.next.kind == ":" else (yield self.sum())]
            while len(ends) < 3 and self.accept(":"):
                ends.append(None if self.next.kind in ":,]" else (yield self.sum()))
            written = list(filter(None, ends))
            if len(ends) > 1:
                written = [self.tree("slice", list(map(bool, ends)), *written, first=opener)]
            parts += written
        self.close_bracket()
        return self.tree("index", None, *parts)


# The rule for each atom, by the kind or the text of its first token.
_RULES = dict.fromkeys(CLOSERS, Atoms._brackets) | {
    "|": Atoms._bars,
    "‖": Atoms._bars,
    "name": Atoms.call,
    "library": Atoms.call,
    "∑": Atoms._series,
    "∏": Atoms._series,
    r"\frac": Atoms._fraction,
    r"\sqrt": Atoms._root,
    r"\begin{cases}": Atoms._cases,
    r"\begin{dcases}": Atoms._cases,
    r"\begin{matrix}": Atoms._matrix,
    r"\begin{pmatrix}": Atoms._matrix,
    r"\begin{bmatrix}": Atoms._matrix,
}
