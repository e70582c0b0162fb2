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
    def expression(self) -> Walk[Syntax]:
        tree: Syntax = yield self.sum()
        signs = (*COMPARISONS, "=") if self.open else COMPARISONS  # as in 1[y = k]
        if self.rest[-1].kind in signs:
            tree = yield self.condition(tree, signs)
        if self.rest[-1].text != "if" or (self.open and self.open[-1].kind == "command"):
            return tree
        keyword = self.take()
        condition = yield self.test()
        self.takes(",")
        if not self.takes("else"):
            self.fail("this if needs an else, as in x if x > 0 else 0", keyword)
        otherwise = yield self.expression()
        return self.tree("cases", None, (condition, tree, otherwise), tree.start)

    def test(self) -> Walk[Syntax]:
        tree: Syntax = yield self.condition((yield self.sum()), (*COMPARISONS, "="))
        return tree

    def condition(self, first: Syntax, signs: tuple[str, ...]) -> Walk[Syntax]:
        alternatives = [[(yield self._comparison(first, signs))]]
        while self.takes("and", "or"):
            if self.last.text == "or":
                alternatives.append([])
            alternatives[-1].append((yield self._comparison((yield self.sum()), signs)))
        return self._joined("or", [self._joined("and", tests) for tests in alternatives])

    def _comparison(self, left: Syntax, signs: tuple[str, ...]) -> Walk[Syntax]:
        tests = []
        while self.rest[-1].kind in signs:
            sign, right = self.take().kind[0], (yield self.sum())
            tests.append(self.tree("condition", sign, (left, right), left.start))
            left = right
        if not tests and left.kind != "condition":
            self.fail("a condition compares two things, as in x > 0", left)
        return self._joined("and", tests or [left])

    def _joined(self, word: str, tests: list[Syntax]) -> Syntax:
        tree = tests[0]
        for test in tests[1:]:
            tree = self.tree("condition", word, (tree, test), tree.start)
        return tree

    def sum(self) -> Walk[Syntax]:
        tree: Syntax = yield self.product()
        while self.rest[-1].kind in ("+", "-"):
            if self.last.text == "e" and self.rest[-1].kind == "-":
                self._refuse_fallen_exponent()
            op = ops.add if self.take().kind == "+" else ops.sub
            tree = self.tree("op", op, (tree, (yield self.product())), tree.start)
        return tree

    def _refuse_fallen_exponent(self) -> None:
        """Pasted as plain text, e⁻ˣ becomes e−x."""
        minus, first, second = self.rest[-1], self.rest[-2], self.rest[-3]
        if minus.spaced or first.spaced or "e" in self.scope.known:
            return
        last = second if first.kind == "number" else first
        if last.kind in ("word", "(") and not last.spaced:
            self.scope.is_provisional = True
            if self.scope.runs != "whole":
                what = "(…)" if last.kind == "(" else self.quote(first, last)
                self.fail(two_ways(f"e^(-{what})", f"e - {what}"), self.last, last)

    def product(self) -> Walk[Syntax]:
        tree: Syntax = yield self.run((yield self.factor()))
        while self.rest[-1].kind in PRODUCTS:
            before, sign, after = self.last, self.take(), self.rest[-1]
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
                tree = self.tree("op", ops.div, (tree, right), tree.start)
            else:
                tree = self.tree("product", sign.kind, (tree, (yield self.run(right))), tree.start)
        return tree

    def run(self, tree: Syntax) -> Walk[Syntax]:
        while self.starts_operand():
            self.check_juxtaposition()
            tree = self.tree("product", "", (tree, (yield self.factor())), tree.start)
        return tree

    def factor(self) -> Walk[Syntax]:
        first = self.rest[-1]
        if first.kind in ("+", "-", "√"):
            self.take()
            is_bracketed = self.rest[-1].kind in ("(", "[", "{", "|")
            operand: Syntax = yield self.factor()
            if first.kind == "√" and not is_bracketed and self.starts_operand():
                yield self._refuse_reach("√", operand, first)
            if first.kind == "+":
                return operand
            op = ops.neg if first.kind == "-" else ops.sqrt
            return self.tree("op", op, (operand,), first.start)
        tree: Syntax = self.leaf() or (yield self.atom())
        while True:
            token = self.rest[-1]
            if token.kind == "transpose":
                tree = self.tree("transpose", self.take().text, (tree,), first.start)
            elif token.kind == "dot" and self.rest[-2].kind == "word" and not self.rest[-2].spaced:
                tree = yield self.method(tree)
            elif token.kind == "[" and not token.spaced and self.is_index(tree):
                tree = yield self.index(tree)
            elif token.kind == "_" and self.last.kind in ")]" and self.take():
                tree = self.tree("entry", None, (tree, (yield self._script())), first.start)
            elif token.kind == "^" and self._takes_transpose():
                tree = self.tree("transpose", "^T", (tree,), first.start)
            elif token.kind == "^":
                tree = yield self._power(tree, first)
            else:
                return tree

    def _takes_transpose(self) -> bool:
        """^T is a transpose unless T has a value."""
        scope, is_braced = self.scope, self.rest[-2].kind == "{"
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
        self.takes("{")
        self.cut(1)
        self.take()
        if is_braced:
            self.take()
        return True

    def _power(self, base: Syntax, first: Token) -> Walk[Syntax]:
        self.take()
        opener = self.rest[-1]
        exponent: Syntax = yield self.factor()
        if self.scope.runs == "letters" and base.key not in ("", "e"):
            self._check_exponent(base, exponent)
        if self.starts_operand():
            is_closed = self.last.kind in (")", "]", "}", "|")
            if not is_closed and self._may_reach_on(base, opener):
                yield self._refuse_reach(f"{self.quote(base)}^", exponent, first)
            if exponent.key == "T":
                return self.tree("transpose", "power", (base, exponent), first.start)
        if exponent.detail is ops.neg and exponent.parts[0].detail == 1.0:
            return self.tree("inverse", None, (base, exponent), first.start)
        is_square = exponent.kind == "number" and exponent.detail == 2
        if is_square and base.kind == "call" and base.detail[0] in SQUARED and not base.detail[1]:
            return self.tree("call", (SQUARED[base.detail[0]], {}), base.parts, first.start)
        return self.tree("op", ops.power, (base, exponent), first.start)

    def _check_exponent(self, base: Syntax, exponent: Syntax) -> None:
        """In a^l, l may be a layer. In x^n_j, j may belong to either."""
        below, above = self.quote(base), self.quote(exponent)
        if re.fullmatch(r"\{?(l|L|\\ell)([-+_ ].*|\})?", above) and not self.scope.valued & {
            "l",
            "L",
        }:
            problem = (
                f"a layer's index takes brackets, as in {below}^{{(l)}}; a power needs a value"
            )
            raise curable(problem, self.text, exponent, ["L" if "L" in above else "l"])
        if re.fullmatch(r"\w_.*", above) and "\\" in self.text:
            self.fail(two_ways(f"{below}{above[1:]}^{above[0]}", f"{below}^{{{above}}}"), exponent)

    def _may_reach_on(self, base: Syntax, opener: Token) -> bool:
        """Whether the next factor could be part of an exponent that has no brackets."""
        following = self.settle()
        is_exponential = base.kind == "number" or base.key == "e"
        is_name = following.kind == "name" and not self.starts_function()
        if following.spaced or self.is_command(following):
            return is_exponential and is_name and opener.kind == "-"
        return is_name or is_exponential or self.last.kind != "number"

    def _refuse_reach(self, sign: str, operand: Syntax, first: Token) -> Walk[NoReturn]:
        near, far = self.quote(operand), self.quote((yield self.factor()))
        self.refuse_both((f"{sign}({near}*{far})", f"({sign}{near})*{far}"), first, self.last)
