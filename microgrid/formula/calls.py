"""The grammar of names and calls: sin(x), sin 2x, sin² x, log_2 x, np.exp(x) and x.sum()."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace

from microgrid import ops
from microgrid.formula.cursor import TRUTHS, Cursor, unexpected
from microgrid.formula.errors import Span, two_ways
from microgrid.formula.functions import Function, is_shadowed, signature
from microgrid.formula.names import key, parts
from microgrid.formula.scope import CONSTANTS
from microgrid.formula.tokens import Token, tokens_at, with_depths
from microgrid.formula.tree import Syntax, Walk, run_walk
from microgrid.operation import Op

OPENERS = ("(", "[", "{")
# Ops that take any number of operands. Given one array, each becomes the reduction named here.
FOLDS: dict[Function, str] = {
    ops.maximum: "max",
    ops.minimum: "min",
    ops.total: "sum",
    ops.TABLE["logsumexp"]: "logsumexp",
}
# The keywords that array functions accept, from NumPy's or PyTorch's spelling to ours.
OPTIONS = {
    "axis": "axis",
    "dim": "axis",
    "keepdims": "keepdims",
    "keepdim": "keepdims",
    "ord": "ord",
}
# What to add to the error for a call with the wrong number of arguments.
_USAGES: dict[Function, str] = {
    ops.log: ": for a base, write log_2(x)",
    "where": ": write it as in where(x > 0, x, 0)",
    "array": ": write it as in array([1, 2])",
}
# A number in brackets that ends a line, or a bracket that a wide space sets apart.
_ASIDE = re.compile(
    r"\([\d.]+\)(?=[ .,$]*(?:$|[\r\n;]|\\[\\\]]|\\end))"
    r"|(?:(?<=quad)|(?<=quad ))\([^()]*\)"
)
_FUNCTION_NAME = re.compile("[fghlσζΩφψΦ]|[a-zA-Z]{2,}")  # by custom


class Calls(Cursor):
    """The part of the parser that reads names and function calls."""

    # The grammar's other rules, which an argument may need. Subclasses define them.
    expression: Callable[..., Walk]
    test: Callable[..., Walk]
    sum: Callable[..., Walk]
    product: Callable[..., Walk]
    factor: Callable[..., Walk]
    atom: Callable[..., Walk]

    def constant(self, number: float) -> Syntax:
        """Return a tree for a number, placed at the token that was taken last."""
        return self.tree("number", number, first=self.last)

    def vector(self, entries: list[Syntax]) -> Syntax:
        return self.tree("vector", None, *entries)

    def cases(self, condition: Syntax, *branches: Syntax) -> Syntax:
        """Return a tree that gives the first of `branches` if `condition` holds, or the second."""
        return self.tree("cases", None, as_condition(condition), inner=branches)

    def leaf(self) -> Syntax | None:
        """Parse a number or a variable if one comes next. Otherwise return None."""
        kind = self.split_next().kind
        if kind != "number":
            return self.name(self.take()) if kind == "name" and not self.is_call() else None
        text = self.take().text
        number = unicodedata.numeric(text) if len(text) == 1 else float(text)  # it may be ½
        if math.isinf(number):
            raise self.last.error("this number is too large: the limit is 1.8e308")
        return self.constant(number)

    def name(self, token: Token) -> Syntax:
        """Return the tree for a name: a sum's counter, an array's entry, or a variable."""
        scope, text = self.scope, token.text
        if text in scope.counters:
            return self.tree("counter", scope.counters[text], first=token)
        if entry := scope.entry(text):
            array, indices = entry[0], [self._subscript_tree(token, x) for x in entry[1]]
            if [x.kind for x in indices] == ["counter"] and (members := scope.members(array)):
                named = (self._variable(x, token) for x in members)
                return self.tree("member", key(array), *indices, *named)
            return self.tree("entry", None, self._variable(array, token), *indices)
        return self._variable(text, token)

    def _subscript_tree(self, word: Token, script: str) -> Syntax:
        """Parse `script`, a subscript that the tokenizer kept as part of `word`."""
        last = self.last
        self.rest += reversed(tokens_at(word, f"{{{script}}}"))
        tree: Syntax = run_walk(self.atom())
        self.last = last
        return tree

    def _variable(self, text: str, at: Token) -> Syntax:
        canonical = self.scope.variable(text) or key(text)
        return Syntax(self.text, at.start, at.end, "name", text, key=canonical)

    def is_call(self) -> bool:
        """Whether the next name is a function being called, and not a variable of that name."""
        scope, name, following = self.scope, self.next, self.after_next.kind
        if following == "(" and name.text in self.headers:
            raise name.error(f"{name}(…) = only labels a result, and cannot be called")
        if not self.starts_function():
            if following == "(" and self.has_commas() and not scope.variable(name.text):
                raise self.unknown_function(name)
            if scope.runs == "letters" and key(name.text) not in scope.valued:
                self._check_factor(name)
            return False
        if key(name.text) == "σ" and following != "(":  # it may be a standard deviation
            if following == "^":
                return scope.runs != "whole" and self.rest[-4].kind == "("
            return following in OPENERS and not name.is_command
        return (
            following in "^_" or (name.is_command and following in "-|‖") or self.starts_operand(2)
        )

    def _check_factor(self, name: Token) -> None:
        """Refuse a name that looks like a call of an unknown function.

        a(x + 1) is a product, but a(x), φ(x + 1), E[x] and max_j x probably apply a function.
        """
        stem, kinds = key(parts(name.text).stem), [x.kind for x in self.rest[-2:-5:-1]]
        is_called = kinds[0] == "(" and _FUNCTION_NAME.fullmatch(stem)
        if (
            is_called
            or kinds == ["(", "word", ")"]
            or (stem == "E" and kinds[0] == "[")
            or (len(stem) > 1 and self.scope.function(stem) and self.starts_operand(2))
            or re.search(r"[\\<>≤≥≠∈]", name.text)
        ):
            raise name.error(
                f"{name.text} is not a known function: write one such as tanh in its place, "
                "or * after it for a product",
                [name.text],
                rewrites=["tanh", "relu"] if is_called else [],
            )

    def has_commas(self) -> bool:
        """Whether the brackets after the next token hold several items, separated by commas."""
        for token, depth in with_depths(self.rest[-3:-200:-1]):
            if depth < 0 or (depth == 0 and token.kind == ","):
                return depth == 0
        return False

    def call(self) -> Walk:
        """Parse a function call, with any exponent or base: sin(x), sin² x or log_2 x."""
        name = self.take()
        text = name.text
        if name.kind == "library" and key(text) in CONSTANTS:
            return self.constant(CONSTANTS[key(text)])
        if not (function := self.scope.function(text)):
            raise self.unknown_function(name)
        if name.kind != "library" and is_shadowed(text):
            raise name.error(
                f"{text} is both built in and an op from define_op. Write mg.{text}(…) "
                f"for the built-in one, or define yours under another name, such as my_{text}"
            )
        if self.next.kind == "_":
            raise self.next.error(f"{text} takes no subscript here")
        exponent = None
        if self.accept("^"):
            exponent = yield self.factor() if self.next.kind == "-" else self.script_operand()
            if not self.starts_operand():  # it was a variable
                return self.op(ops.power, self.name(name), exponent)
            if exponent.detail is ops.neg:
                inverse = (
                    f"arc{text}(…)" if self.scope.function(f"arc{text}") else "the inverse itself"
                )
                raise name.to(exponent).error(two_ways(inverse, f"{text}(…)^{exponent}"))
        tree = yield self._argument_of(name, function)
        if base := self.scope.base_of_logarithm(text):
            of = self._subscript_tree(name, unicodedata.normalize("NFKC", base))
            tree = self.op(ops.div, tree, self.op(ops.log, of))
        return self.op(ops.power, tree, exponent) if exponent else tree

    def _argument_of(self, name: Token, function: Function) -> Walk:
        """Parse what a function applies to, with or without brackets, and return the call."""
        first, second = self.next, self.after_next
        if first.kind == "number" and second.kind == "(" and not (first.spaced or second.spaced):
            raise name.to(first).error(two_ways(f"{name}^{first}(…)", f"{name}({first}(…))"))
        head = name.text + self.text[name.end : self.last.end]  # with any exponent
        in_tex_braces = name.is_command and first.kind == "{"  # which TeX does not print
        is_coefficient = in_tex_braces and second.kind == "number" and self.rest[-3].kind == "}"
        if first.kind not in OPENERS or is_coefficient:
            return self._applied(name, function, [(yield self._bare_argument(name, head))], {})
        tree = yield self.arguments(name, function, [])
        if in_tex_braces and self.text[self.last.start - 1] != ")":
            if self.next.kind == "^":
                raise name.to(self.next).error(two_ways(f"{name.text}(x^n)", f"{name.text}(x)^n"))
            if self.starts_operand() and self.split_next().kind == "name" and not self.is_call():
                yield self.refuse_extent(name, head, tree.parts[0])
        return tree

    def script_operand(self) -> Walk:
        """Parse one number, name or atom. A name here is never a function call."""
        is_name = self.split_next().kind == "name"
        return self.name(self.take()) if is_name else self.leaf() or (yield self.atom())

    def method(self, receiver: Syntax) -> Walk:
        """Parse what follows a dot, as in x.T or x.sum(axis=0)."""
        dot, name = self.take(), self.take()
        if name.text == "T":
            return self.tree("transpose", ".T", receiver)
        function = self.scope.function(name.text)
        if function is None or self.next.kind != "(":
            raise dot.error(f"cannot read .{name}: for a product, write * in place of the dot")
        called = replace(name, kind="library", start=receiver.start)
        return (yield self.arguments(called, function, [receiver]))

    def _bare_argument(self, name: Token, head: str) -> Walk:
        """Parse an argument without brackets, such as the 2x of sin 2x.

        It ends at an operator or at the next function.
        """
        tree = yield self.factor()
        is_coefficient = tree.kind == "number"  # so far, as in sin 2πt or sin ω t
        while self.starts_operand() and self.split_next() and not self.starts_function():
            following = self.next
            is_plain = following.kind == "name" and following.text != "e"
            is_greek = "α" <= key(self.last.text) <= "ω"
            if tree.kind != "number" and not (
                is_plain and (is_coefficient or is_greek or not following.spaced)
            ):
                yield self.refuse_extent(name, head, tree)
            self.check_juxtaposition()
            tree = self.tree("product", "", tree, (yield self.factor()))
        sign, following = self.next, self.after_next
        is_tight = not (sign.spaced or following.spaced or sign.is_command)
        is_scaled = sign.kind == "/" and following.kind == "number"
        if sign.kind in "*/·×" and (is_tight or is_scaled) and not self.starts_function(2):
            yield self.refuse_extent(name, head, tree)
        return tree

    def refuse_extent(self, first: Span, head: str, near: Syntax) -> Walk:
        """Raise FormulaError where the next factor may or may not belong to the operand `near`.

        `head` is what takes that operand, such as sin, √ or e^, and its text starts at `first`.
        For √2x, the error offers both √(2*x) and (√2)*x.
        """
        sign = self.take().text if self.next.kind in "*/·×" else "*"
        far = yield self.factor()
        closed = f"({head}{near})" if head[-1] in "√^" else f"{head}({near})"
        factor = f"({near})" if near.detail in (ops.add, ops.sub) else near
        raise first.to(far).ambiguous(f"{head}({factor}{sign}{far})", f"{closed}{sign}{far}")

    def check_juxtaposition(self) -> None:
        """Refuse a next factor that is probably not meant as a product with the last one.

        For example, a number after a factor may be an exponent that pasting flattened, an
        equation's number, or more digits.
        """
        before, token = self.last, self.split_next()
        if not token.spaced:
            if token.text.startswith("_"):
                raise unexpected(token)
            if re.fullmatch(r".*_[i-n] [i-n]", f"{before.text} {token.text}"):
                raise before.to(token).error(
                    "a subscript of two letters takes braces, as in y_{ij}"
                )
        elif aside := _ASIDE.match(self.text, token.start):
            problem = "this looks like a remark or an equation's number: delete it, or write *"
            raise Span(self.text, *aside.span()).error(problem, rewrites=[""])
        if token.kind == "number":
            sign = "^"
            if before.kind == "number":  # the start of 1 000, 2½ or [1 2]
                sign = ", " if self.is_inside("[") else "" if token.text.isascii() else " + "
            raise token.error(two_ways(f"{before}{sign}{token}", f"{before}*{token}"))

    def is_between_digits(self) -> bool:
        """Whether the next token may be a decimal mark, as in 1,5 or 0·5."""
        mark, after = self.next, self.after_next
        is_tight = not (mark.spaced or after.spaced)
        return is_tight and self.last.text.isdecimal() and after.text.isdecimal()

    def refuse_decimal_comma(self) -> None:
        """Raise an error if the next comma stands between digits, as in 1,5 or 1,000."""
        before, after = self.last, self.after_next
        if self.is_between_digits():
            if len(after.text) == 3:
                raise self.next.error(two_ways(f"{before}.{after}", f"{before}{after}"))
            raise self.next.error(f"for a decimal, write {before}.{after}; a list is [a, b]")

    def arguments(self, name: Token, function: Function, operands: list[Syntax]) -> Walk:
        """Parse a call's bracketed arguments, add them to `operands`, and return the call."""
        opener, is_spaced = self.open_bracket(), False
        named: dict[str, Syntax] = {}
        while not (operands and self.last is opener and self.next.kind == ")"):
            word = self.next
            if word.kind == "word" and self.after_next.kind == "=":
                if word.text in named:
                    raise word.error(f"{name.text} cannot take {word}= twice")
                self.take(), self.take()
                named[word.text] = tree = yield self.expression()
                tree.start = word.start
            elif named:
                raise word.error("an argument with no name cannot follow one with a name")
            else:
                operands.append((yield self.expression()))
            if self.next.kind != ",":
                break
            if is_spaced:  # as in max(x, 0,5)
                self.refuse_decimal_comma()
            self.take()
            is_spaced = self.next.spaced
        self.close_bracket()
        if opener.kind == "[" and len(operands) > 1 and function not in FOLDS:
            operands = [self.vector(operands)]
        return self._applied(name, function, operands, named)

    def _applied(
        self, name: Token, function: Function, operands: list[Syntax], named: dict[str, Syntax]
    ) -> Syntax:
        """Return the tree that calls `function` on positional `operands` and `named` keywords.

        Raise FormulaError, pointing at the call, if the arguments do not suit the function.
        """
        text, call, count = name.text, name.to(self.last), len(operands)
        if count == 1:
            function = FOLDS.get(function, function)
        elif name.kind == "library" and text in FOLDS.values():
            raise call.error(two_ways(f"{text}(a, b)", f"{text}(a, axis=b)"))
        wanted = signature(function)
        if isinstance(function, Op):
            while function in (ops.maximum, ops.minimum) and len(operands) > 2:
                operands[:2] = [self.op(function, *operands[:2], first=name)]
            for keyword, default in list(function.defaults.items())[count - 1 :]:
                operands.append(named.pop(keyword, self.constant(default)))
        elif count > 1 and "axis" in wanted.parameters and not named:  # as in mean(a, b)
            if count == 2 and operands[1].kind == "number":
                raise name.error(two_ways(f"{text}([a, b])", f"{text}(a, axis=b)"))
            operands = [self.vector(operands)]
        try:
            wanted.bind(*operands)
        except TypeError:
            listed = ", ".join(x for x in wanted.parameters if x not in OPTIONS)
            hint = _USAGES.get(function, "")
            if decimal := re.search(r"\b(\d+),(\d+)", self.text[call.start : call.end]):
                hint = decimal.expand(r": for a decimal, write \1.\2")
            raise call.error(f"{text}({listed}) cannot take {count} argument(s){hint}") from None
        options = {}
        for keyword, tree in named.items():
            if isinstance(function, Op) or OPTIONS.get(keyword) not in wanted.parameters:
                raise tree.error(f"{text} cannot take {keyword}= here")
            options[OPTIONS[keyword]] = _whole_number(tree)
        if isinstance(function, Op):
            return self.op(function, *operands, first=name)
        if function == "where":
            return self.cases(*operands)
        if function == "array":
            return operands[0]
        return self.tree("call", (function, options), *operands, first=name)


def _whole_number(tree: Syntax) -> int:
    """Return the integer written for an option, as in axis=-1 or keepdims=True."""
    if tree.detail is ops.neg and tree.parts[0].kind == "number":
        return -_whole_number(*tree.parts)
    if tree.key in TRUTHS:
        return TRUTHS[tree.key]
    if tree.kind != "number" or tree.detail % 1:
        raise tree.error("this takes a whole number")
    return int(tree.detail)


def as_condition(tree: Syntax) -> Syntax:
    """Mark a comparison as giving true or false, not 1 or 0, and return it. Refuse other trees."""
    if tree.kind != "indicator":
        raise tree.error("a condition compares two things, as in x > 0")
    tree.kind = "condition"
    return tree
