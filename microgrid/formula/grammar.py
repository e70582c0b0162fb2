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
from typing import NoReturn

from microgrid import ops
from microgrid.formula.atoms import Atoms
from microgrid.formula.errors import curable, two_ways
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Syntax, Walk

COMPARISONS = ("<", ">", "≤", "≥", "≠", "==")
PRODUCTS = ("*", "⊙", "·", "×", "@", "/")
SQUARED = {"norm": "squared_norm", "frobenius": "sum_of_squares"}


class Grammar(Atoms):
    """The part of the parser that reads operators. It has a method for each rule above."""

    def expression(self) -> Walk[Syntax]:
        """Parse a sum, a condition, or a conditional such as x if x > 0 else 0."""
        tree: Syntax = yield self.sum()
        signs = (*COMPARISONS, "=") if self.open else COMPARISONS  # as in 1[y = k]
        if self.next.kind in signs:
            tree = yield self.condition(tree, signs)
        if self.next.text != "if" or self.is_inside("command"):
            return tree
        keyword = self.take()
        condition = yield self.test()
        self.accept(",")
        if not self.accept("else"):
            self.fail("this if needs an else, as in x if x > 0 else 0", keyword)
        otherwise = yield self.expression()
        return self.tree("cases", None, condition, tree, otherwise, first=tree)

    def test(self) -> Walk[Syntax]:
        """Parse a condition in a place that requires one, where = also means equality."""
        tree: Syntax = yield self.condition((yield self.sum()), (*COMPARISONS, "="))
        return tree

    def condition(self, first: Syntax, signs: tuple[str, ...]) -> Walk[Syntax]:
        """Parse comparisons joined by "and" and "or", given the first left-hand side."""
        alternatives = [[(yield self._comparison(first, signs))]]
        while self.accept("and", "or"):
            if self.last.text == "or":
                alternatives.append([])
            alternatives[-1].append((yield self._comparison((yield self.sum()), signs)))
        return self._joined("or", [self._joined("and", tests) for tests in alternatives])

    def _comparison(self, left: Syntax, signs: tuple[str, ...]) -> Walk[Syntax]:
        """Parse a chain of comparisons such as 0 < x ≤ 1, given its left-hand side."""
        tests = []
        while self.next.kind in signs:
            sign, right = self.take().kind[0], (yield self.sum())
            tests.append(self.tree("condition", sign, left, right))
            left = right
        if not tests and left.kind != "condition":
            self.fail("a condition compares two things, as in x > 0", left)
        return self._joined("and", tests or [left])

    def _joined(self, word: str, tests: list[Syntax]) -> Syntax:
        """Return one tree that joins the conditions with `word`, which is "and" or "or"."""
        tree = tests[0]
        for test in tests[1:]:
            tree = self.tree("condition", word, tree, test)
        return tree

    def sum(self) -> Walk[Syntax]:
        """Parse terms joined by + and −."""
        tree: Syntax = yield self.product()
        while self.next.kind in ("+", "-"):
            if self.last.text == "e" and self.next.kind == "-":
                self._refuse_flattened_exponent()
            op = ops.add if self.take().kind == "+" else ops.sub
            tree = self.op(op, tree, (yield self.product()))
        return tree

    def _refuse_flattened_exponent(self) -> None:
        """Refuse e−x with no spaces, which is what e⁻ˣ becomes when pasted as plain text."""
        minus, first, second = self.next, self.after_next, self.rest[-3]
        if minus.spaced or first.spaced or "e" in self.scope.known:
            return
        last = second if first.kind == "number" else first
        if last.kind in ("word", "(") and not last.spaced:
            self.scope.is_provisional = True
            if self.scope.runs != "whole":
                what = "(…)" if last.kind == "(" else self.quote(first, last)
                self.fail(two_ways(f"e^(-{what})", f"e - {what}"), self.last, last)

    def product(self) -> Walk[Syntax]:
        """Parse factors joined by signs of multiplication and division."""
        tree: Syntax = yield self.run((yield self.factor()))
        while self.next.kind in PRODUCTS:
            before, sign, after = self.last, self.take(), self.next
            is_tight = not (sign.spaced or after.spaced) and self.text[sign.start] in "·∙•"
            is_script = self.text[before.start - 1 : before.start] in ("^", "_")
            if is_tight and not is_script and (before.text + after.text).isdecimal():
                self.refuse_both((before.text + x + after.text for x in ".*"), before, after)
            right = yield self.factor()
            if sign.kind == "/":
                if self.starts_operand():
                    above, below = self.quote(tree), self.quote(right)
                    rest = self.quote((yield self.run((yield self.factor()))))
                    readings = f"({above}/{below})*{rest}", f"{above}/({below}*{rest})"
                    self.refuse_both(readings, tree, self.last)
                tree = self.op(ops.div, tree, right)
            else:
                tree = self.tree("product", sign.kind, tree, (yield self.run(right)))
        return tree

    def run(self, tree: Syntax) -> Walk[Syntax]:
        """Multiply `tree` by the factors that follow it with no sign between, as in 2xy."""
        while self.starts_operand():
            self.check_juxtaposition()
            tree = self.tree("product", "", tree, (yield self.factor()))
        return tree

    def factor(self) -> Walk[Syntax]:
        """Parse an atom with its leading signs and trailing indices, transposes and powers."""
        first = self.next
        if first.kind in ("+", "-", "√"):
            self.take()
            is_bracketed = self.next.kind in ("(", "[", "{", "|")
            operand: Syntax = yield self.factor()
            if first.kind == "√" and not is_bracketed and self.starts_operand():
                yield self._refuse_unclear_extent("√", operand, first)
            if first.kind == "+":
                return operand
            op = ops.neg if first.kind == "-" else ops.sqrt
            return self.op(op, operand, first=first)
        tree: Syntax = self.leaf() or (yield self.atom())
        while True:
            token = self.next
            if token.kind == "transpose":
                tree = self.tree("transpose", self.take().text, tree, first=first)
            elif (
                token.kind == "dot"
                and self.after_next.kind == "word"
                and not self.after_next.spaced
            ):
                tree = yield self.method(tree)
            elif token.kind == "[" and not token.spaced and self.is_index(tree):
                tree = yield self.index(tree)
            elif token.kind == "_" and self.last.kind in ")]" and self.take():
                tree = self.tree("entry", None, tree, (yield self._script()), first=first)
            elif token.kind == "^" and self._accept_transpose():
                tree = self.tree("transpose", "^T", tree, first=first)
            elif token.kind == "^":
                tree = yield self._power(tree, first)
            else:
                return tree

    def _accept_transpose(self) -> bool:
        """If the next tokens are a ^T that means a transpose, consume them and return True.

        Otherwise, as when T is a variable, consume nothing and return False.
        """
        scope, is_braced = self.scope, self.after_next.kind == "{"
        word = self.rest[-3 if is_braced else -2]
        if word.kind != "word" or word.text[0] != "T" or scope.has_value(word.text):
            return False
        if "T" in scope.known or (is_braced and (word.text, self.rest[-4].kind) != ("T", "}")):
            return False
        if scope.runs == "whole":
            scope.is_provisional, after = True, 5 if is_braced else 3
            is_factor = self.starts_operand(after) or self.rest[-after].kind in ("@", "·")
            if re.match(r"T([a-z]{2}|[\d_])", word.text) or (word.text == "T" and not is_factor):
                return False
        elif word.text[1:2].isdecimal() or word.text[1:2] == "_":
            return False
        self.take()
        self.accept("{")
        self.cut(1)
        self.take()
        if is_braced:
            self.take()
        return True

    def _power(self, base: Syntax, first: Token) -> Walk[Syntax]:
        """Parse the ^ and exponent after `base`, and return the power's tree, starting at `first`.

        A power of −1, a squared norm and a possible transpose each get a tree of their own kind.
        """
        self.take()
        opener = self.next
        exponent: Syntax = yield self.factor()
        if self.scope.runs == "letters" and base.key not in ("", "e"):
            self._check_exponent(base, exponent)
        if self.starts_operand():
            is_closed = self.last.kind in (")", "]", "}", "|")
            if not is_closed and self._may_extend_exponent(base, opener):
                yield self._refuse_unclear_extent(f"{self.quote(base)}^", exponent, first)
            if exponent.key == "T":
                return self.tree("transpose", "power", base, exponent, first=first)
        if exponent.detail is ops.neg and exponent.parts[0].detail == 1.0:
            return self.tree("inverse", None, base, exponent, first=first)
        is_square = exponent.kind == "number" and exponent.detail == 2
        if is_square and base.kind == "call" and base.detail[0] in SQUARED and not base.detail[1]:
            return self.tree("call", (SQUARED[base.detail[0]], {}), *base.parts, first=first)
        return self.op(ops.power, base, exponent, first=first)

    def _check_exponent(self, base: Syntax, exponent: Syntax) -> None:
        """Refuse an ambiguous exponent: in a^l, l may be a layer; in x^n_j, j may be x's or n's."""
        below, above = self.quote(base), self.quote(exponent)
        may_be_layer = re.fullmatch(r"\{?(l|L|\\ell)([-+_ ].*|\})?", above)
        if may_be_layer and self.scope.valued.isdisjoint("lL"):
            problem = (
                f"a layer's index takes brackets, as in {below}^{{(l)}}; a power needs a value"
            )
            raise curable(problem, self.text, exponent, ["L" if "L" in above else "l"])
        if re.fullmatch(r"\w_.*", above) and "\\" in self.text:
            self.fail(two_ways(f"{below}{above[1:]}^{above[0]}", f"{below}^{{{above}}}"), exponent)

    def _may_extend_exponent(self, base: Syntax, opener: Token) -> bool:
        """Whether the next factor could be part of an exponent that has no brackets."""
        following = self.split_next()
        is_exponential = base.kind == "number" or base.key == "e"
        is_name = following.kind == "name" and not self.starts_function()
        if following.spaced or self.is_command(following):
            return is_exponential and is_name and opener.kind == "-"
        return is_name or is_exponential or self.last.kind != "number"

    def _refuse_unclear_extent(self, sign: str, operand: Syntax, first: Token) -> Walk[NoReturn]:
        """Raise FormulaError for text such as √2x, offering both √(2*x) and (√2)*x.

        `sign` is the √, or a base with its ^. `operand` follows it, and `first` starts the text.
        """
        near, far = self.quote(operand), self.quote((yield self.factor()))
        self.refuse_both((f"{sign}({near}*{far})", f"({sign}{near})*{far}"), first, self.last)
