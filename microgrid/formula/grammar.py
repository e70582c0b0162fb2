"""The grammar of expressions, from the loosest binding to the tightest.

    expression = condition ["if" condition "else" expression]
    condition  = sum {comparison sum} {("and" | "or") …}
    sum        = product {("+" | "-") product}
    product    = run {("*" | "·" | "⊙" | "@" | "/") run}
    run        = factor {factor}
    factor     = ("-" | "√") factor | atom {index | subscript | transpose} ["^" factor]

The atoms are in `atoms`, and statements in `statements`. Where readers disagree on how far a part
reaches, as in 1/2x, the text is refused with both readings.
"""

import re

from microgrid import ops
from microgrid.formula.atoms import Atoms
from microgrid.formula.calls import as_condition
from microgrid.formula.errors import two_ways
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Syntax, Walk

COMPARISONS = ("<", ">", "≤", "≥", "≠", "==")
TESTS = (*COMPARISONS, "=")  # where = cannot be an assignment
PRODUCTS = "*⊙·×@/"
SQUARED = {"norm": "squared_norm", "frobenius": "sum_of_squares"}


class Grammar(Atoms):
    """The part of the parser that reads operators. It has a method for each rule above."""

    def expression(self) -> Walk:
        """Parse a sum, a condition, or a conditional such as x if x > 0 else 0."""
        tree = yield self.sum()
        signs = TESTS if self.open else COMPARISONS  # as in 1[y = k]
        if self.next.kind in signs:
            tree = yield self.condition(tree, signs)
        if self.next.text != "if" or self.is_inside("command"):
            return tree
        keyword, condition = self.take(), (yield self.test())
        self.accept(",")
        if not self.accept("else"):
            raise keyword.error("this if needs an else, as in x if x > 0 else 0")
        cases = self.cases(condition, tree, (yield self.expression()))
        cases.start = tree.start
        return cases

    def test(self) -> Walk:
        """Parse a condition in a place that requires one, where = also means equality."""
        return (yield self.condition((yield self.sum()), TESTS))

    def condition(self, left: Syntax, signs: tuple[str, ...], loosest: str = "or") -> Walk:
        """Parse comparisons joined by "and" and "or", given the first left-hand side.

        A chain such as 0 < x ≤ 1 is two comparisons. If `loosest` is "and", stop before an "or".
        """
        tree = left
        while self.next.kind in signs:
            sign, right = self.take().kind[0], (yield self.sum())
            test = self.tree("indicator", sign, left, right)
            tree, left = test if tree is left else self._joined("and", tree, test), right
        while self.accept("and", loosest):
            word = self.last.text
            tree = self._joined(word, tree, (yield self.condition((yield self.sum()), signs, word)))
        return tree

    def _joined(self, word: str, left: Syntax, right: Syntax) -> Syntax:
        """Return the tree that joins two conditions with `word`, which is "and" or "or"."""
        return self.tree("indicator", word, as_condition(left), as_condition(right))

    def sum(self) -> Walk:
        """Parse terms joined by + and −."""
        tree = yield self.product()
        while self.next.kind in "+-":
            if self.last.text == "e" and self.next.kind == "-":
                self._refuse_flattened_exponent()
            op = ops.add if self.take().kind == "+" else ops.sub
            tree = self.op(op, tree, (yield self.product()))
        return tree

    def _refuse_flattened_exponent(self) -> None:
        """Refuse e−x with no spaces, which is what e⁻ˣ becomes when pasted as plain text."""
        minus, first = self.next, self.after_next
        last = self.rest[-3] if first.kind == "number" else first
        is_spaced = minus.spaced or first.spaced or last.spaced
        if is_spaced or "e" in self.scope.known or last.kind not in ("word", "("):
            return
        self.scope.is_provisional = True
        if self.scope.runs != "whole":
            what = "(…)" if last.kind == "(" else first.to(last)
            raise self.last.to(last).error(two_ways(f"e^(-{what})", f"e - {what}"))

    def product(self) -> Walk:
        """Parse factors joined by signs of multiplication and division."""
        tree = yield self.run((yield self.factor()))
        while self.next.kind in PRODUCTS:
            before, after = self.last, self.after_next
            is_script = self.text.endswith(("^", "_"), 0, before.start)
            if self.text[self.next.start] in "·∙•" and self.is_between_digits() and not is_script:
                raise before.to(after).ambiguous(f"{before}.{after}", f"{before}*{after}")
            sign, right = self.take().kind, (yield self.factor())
            if sign != "/":
                tree = self.tree("product", sign, tree, (yield self.run(right)))
            elif self.starts_operand():
                rest = yield self.run((yield self.factor()))
                raise tree.to(rest).ambiguous(
                    f"({tree}/{right})*{rest}", f"{tree}/({right}*{rest})"
                )
            else:
                tree = self.op(ops.div, tree, right)
        return tree

    def run(self, tree: Syntax) -> Walk:
        """Multiply `tree` by the factors that follow it with no sign between, as in 2xy."""
        while self.starts_operand():
            self.check_juxtaposition()
            tree = self.tree("product", "", tree, (yield self.factor()))
        return tree

    def factor(self) -> Walk:
        """Parse an atom with its leading signs and trailing indices, transposes and powers."""
        if self.accept("+"):
            return (yield self.factor())
        if self.accept("-", "√"):
            sign, is_bracketed = self.last, self.next.kind in "([{|"
            operand = yield self.factor()
            if sign.kind == "√" and not is_bracketed and self.starts_operand():
                yield self.refuse_extent(sign, "√", operand)
            return self.op(ops.neg if sign.kind == "-" else ops.sqrt, operand, first=sign)
        tree = self.leaf() or (yield self.atom())
        while True:
            kind = self.next.kind
            if kind == "transpose":
                tree = self.tree("transpose", self.take().text, tree)
            elif kind == "dot" and self.after_next.kind == "word" and not self.after_next.spaced:
                tree = yield self.method(tree)
            elif kind == "[" and not self.next.spaced and self.is_index(tree):
                tree = yield self.index(tree)
            elif kind == "[" and tree.key and self.rest[-3].kind == "]":  # as in x\left[n\right]
                inside = self.after_next
                raise tree.to(self.rest[-3]).ambiguous(f"{tree}[{inside}]", f"{tree}*{inside}")
            elif kind == "_" and self.last.kind in ")]" and self.take():
                tree = self.tree("entry", None, tree, (yield self._script()))
            elif not self.accept("^"):
                return tree
            elif self._accept_transpose():
                tree = self.tree("transpose", "^T", tree)
            else:
                tree = yield self._power(tree)

    def _accept_transpose(self) -> bool:
        """If what follows a ^ is a T that means a transpose, consume it and return True.

        Otherwise, as when T is a variable, consume nothing and return False.
        """
        scope, is_braced = self.scope, [x.text for x in self.rest[-3:]] == ["}", "T", "{"]
        word = "T" if is_braced else self.next.text
        if not re.match(r"T(?![\d_])", word) or scope.has_value(word) or "T" in scope.known:
            return False
        if scope.runs == "whole":  # `variables` lists what may well be an exponent
            scope.is_provisional, after = True, 4 if is_braced else 2
            is_factor = self.starts_operand(after) or self.rest[-after].kind in "@·"
            if re.match("T[a-z]{2}", word) or (word == "T" and not is_factor):
                return False
        self.cut(1)
        for _ in "{T}" if is_braced else "T":
            self.take()
        return True

    def _power(self, base: Syntax) -> Walk:
        """Parse the exponent after `base` and its ^, and return the power's tree.

        A power of e, a power of −1, a squared norm and a possible transpose each get a tree of
        their own kind.
        """
        opener, exponent = self.next, (yield self.factor())
        if self.scope.runs == "letters" and base.key not in ("", "e"):
            self._check_exponent(base, exponent)
        if self.starts_operand():
            if self.last.kind not in ")]}|" and self._may_extend_exponent(base, opener):
                yield self.refuse_extent(base, f"{base}^", exponent)
            if exponent.key == "T":
                return self.tree("transpose", "power", base, exponent)
        if base.key == "e" and "e" not in self.scope.known:
            return self.tree("exponential", None, base, exponent)
        if exponent.detail is ops.neg and exponent.parts[0].detail == 1:
            return self.tree("inverse", None, base, exponent)
        for norm, squared in SQUARED.items():
            if exponent.detail == 2 and base.detail == (norm, {}):
                return self.tree("call", (squared, {}), *base.parts, first=base)
        return self.op(ops.power, base, exponent)

    def _check_exponent(self, base: Syntax, exponent: Syntax) -> None:
        """Refuse an ambiguous exponent: in a^l, l may be a layer; in x^n_j, j may be x's or n's."""
        above = self.text[exponent.start : exponent.end].strip()
        may_be_layer = re.fullmatch(r"\{?(l|L|\\ell)([-+_ ].*|\})?", above)
        if may_be_layer and self.scope.valued.isdisjoint("lL"):
            problem = f"a layer's index takes brackets, as in {base}^{{(l)}}; a power needs a value"
            raise exponent.error(problem, ["L" if "L" in above else "l"])
        if re.match(r"\w_", above) and "\\" in self.text:
            raise exponent.error(two_ways(f"{base}{above[1:]}^{above[0]}", f"{base}^{{{above}}}"))

    def _may_extend_exponent(self, base: Syntax, opener: Token) -> bool:
        """Whether the next factor could be part of an exponent that has no brackets."""
        following = self.split_next()
        is_exponential = base.kind == "number" or base.key == "e"
        is_name = following.kind == "name" and not self.starts_function()
        if following.spaced or following.is_command:
            return is_exponential and is_name and opener.kind == "-"
        return is_name or is_exponential or self.last.kind != "number"
