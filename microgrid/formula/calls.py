"""The grammar of names and calls: sin(x), sin 2x, sin² x, log_2 x, np.exp(x) and x.sum()."""

import inspect
import re
import unicodedata
from abc import ABC, abstractmethod

from microgrid import ops
from microgrid.custom_ops import operand_signature
from microgrid.formula.cursor import TRUTHS, Cursor
from microgrid.formula.errors import Span, curable, two_ways
from microgrid.formula.functions import COMPOSITES, Function, is_shadowed
from microgrid.formula.names import key, parts
from microgrid.formula.scope import CONSTANTS
from microgrid.formula.tokens import Token, number
from microgrid.formula.tree import Syntax, Walk, run_walk
from microgrid.operation import Op

OPENERS = ("(", "[", "{")
# Ops that take any number of operands. Given one array, each becomes the reduction named here.
FOLDS: dict[Function, str] = {ops.maximum: "max", ops.minimum: "min", ops.total: "sum"}
FOLDS |= {ops.TABLE["logsumexp"]: "logsumexp"}
# The keywords that array functions accept, from NumPy's or PyTorch's spelling to ours.
OPTIONS = {"axis": "axis", "dim": "axis", "keepdims": "keepdims", "keepdim": "keepdims"}
OPTIONS |= {"ord": "ord"}
# A number in brackets that ends a line, or a bracket that a wide space sets apart.
_ASIDE = re.compile(
    r"\([\d.]+\)(?=[ .,$]*(?:$|[\r\n;]|\\[\\\]]|\\end))"
    r"|(?:(?<=quad)|(?<=quad ))\([^()]*\)"
)
FUNCTION_LETTERS = ("f", "g", "h", "l", "σ", "ζ", "Ω", "φ", "ψ", "Φ")


class Calls(Cursor, ABC):
    """The part of the parser that reads names and function calls.

    The abstract methods are the grammar's other rules, which an argument may need.
    """

    @abstractmethod
    def expression(self) -> Walk[Syntax]: ...
    @abstractmethod
    def test(self) -> Walk[Syntax]: ...
    @abstractmethod
    def sum(self) -> Walk[Syntax]: ...
    @abstractmethod
    def product(self) -> Walk[Syntax]: ...
    @abstractmethod
    def factor(self) -> Walk[Syntax]: ...
    @abstractmethod
    def atom(self) -> Walk[Syntax]: ...

    def constant(self, number: float) -> Syntax:
        """Return a tree for a number, placed at the token that was taken last."""
        return Syntax("number", number, (), self.last.start, self.last.end)

    def vector(self, entries: list[Syntax], first: Span) -> Syntax:
        return self.tree("vector", None, *entries, first=first)

    def leaf(self) -> Syntax | None:
        """Parse a number or a variable if one comes next. Otherwise return None."""
        kind = self.split_next().kind
        if kind == "number":
            return self.constant(number(self.take().text))
        return self.name(self.take()) if kind == "name" and not self.is_call() else None

    def name(self, token: Token) -> Syntax:
        """Return the tree for a name: a sum's counter, an array's entry, or a variable."""
        scope, text = self.scope, token.text
        if text in scope.counters:
            return Syntax("counter", text, (), token.start, token.end)
        if entry := scope.entry(text):
            array, indices = entry[0], [self._subscript_tree(token, x) for x in entry[1]]
            if [x.kind for x in indices] == ["counter"] and (members := scope.members(array)):
                named = (self._variable(x, token) for x in members)
                return self.tree("member", key(array), *indices, *named, first=token)
            return self.tree("entry", None, self._variable(array, token), *indices, first=token)
        return self._variable(text, token)

    def _subscript_tree(self, word: Token, script: str) -> Syntax:
        """Parse `script`, a subscript that the tokenizer kept as part of `word`."""
        last = self.last
        self.rest += reversed(self._retokenized(word, f"{{{script}}}"))
        tree, self.last = run_walk(self.atom()), last
        return tree

    def _variable(self, text: str, at: Token) -> Syntax:
        return Syntax("name", (self.scope.variable(text) or key(text), text), (), at.start, at.end)

    def is_call(self) -> bool:
        """Whether the next name is a function being called, and not a variable of that name."""
        text, following = self.next.text, self.after_next
        if following.kind == "(" and text in self.headers:
            self.fail(f"{text}(…) = only labels a result, and cannot be called", self.next)
        if not self.scope.function(text):
            if following.kind == "(" and self.has_commas() and not self.scope.variable(text):
                self.unknown_function(self.next)
            if self.scope.runs == "letters" and key(text) not in self.scope.valued:
                self._check_factor(self.next)
            return False
        if following.kind == "(":
            return True
        if self.scope.variable(text):
            return False
        if key(text) == "σ":  # without brackets, it is a standard deviation
            if following.kind == "^":
                return self.scope.runs != "whole" and self.rest[-4].kind == "("
            return following.kind in OPENERS and not self.is_command(self.next)
        is_command = self.is_command(self.next) and following.kind in ("-", "|", "‖")
        return following.kind in ("^", "_") or is_command or self.starts_operand(2)

    def _check_factor(self, name: Token) -> None:
        """Refuse a name that looks like a call of an unknown function.

        a(x + 1) is a product, but a(x), φ(x + 1), E[x] and max_j x probably apply a function.
        """
        stem, kinds = key(parts(name.text).stem), [x.kind for x in self.rest[-2:-5:-1]]
        is_function = stem in FUNCTION_LETTERS or (
            len(stem) > 1 and stem.isascii() and stem.isalpha()
        )
        if (
            kinds == ["(", "word", ")"]
            or (kinds[0] == "(" and is_function)
            or (stem == "E" and kinds[0] == "[")
            or (len(stem) > 1 and self.scope.function(stem) and self.starts_operand(2))
            or re.search(r"[\\<>≤≥≠∈]", name.text)
        ):
            problem = f"{name.text} is not a known function: write one such as tanh in its "
            problem += "place, or * after it for a product"
            rewrites = ["tanh", "relu"] if is_function and kinds[0] == "(" else []
            raise curable(problem, self.text, name, [name.text], rewrites=rewrites)

    def has_commas(self) -> bool:
        """Whether the brackets after the next token hold several items, separated by commas."""
        depth = 0
        for ahead in range(2, min(len(self.rest), 200)):
            kind = self.rest[-ahead].kind
            depth += (kind in (*OPENERS, "⟨")) - (kind in (")", "]", "}", "⟩"))
            if depth == 0 or (depth == 1 and kind == ","):
                return depth == 1
        return False

    def call(self) -> Walk[Syntax]:
        """Parse a function call, with any exponent or base: sin(x), sin² x or log_2 x."""
        name = self.take()
        if name.kind == "library" and key(name.text) in CONSTANTS:
            return self.constant(CONSTANTS[key(name.text)])
        function = self.scope.function(name.text) or self.unknown_function(name)
        if name.kind != "library" and is_shadowed(name.text):
            self.fail(
                f"{name.text} is both built in and an op from define_op. Write mg.{name.text}(…) "
                f"for the built-in one, or define yours under another name, such as my_{name.text}",
                name,
            )
        if self.next.kind == "_" or name.text in ("max_", "min_"):
            self.fail(f"{name.text} takes no subscript here", self.next)
        exponent = None
        if self.accept("^"):
            exponent = yield self._exponent_of_function()
            if not self.starts_operand():  # it was a variable
                return self.op(ops.power, self.name(name), exponent, first=name)
            if exponent.detail is ops.neg:
                inverse = f"arc{name.text}"
                other = f"{inverse}(…)" if self.scope.function(inverse) else "the inverse itself"
                self.fail(two_ways(other, f"{name.text}(…)^{self.quote(exponent)}"), name, exponent)
        first, second = self.next, self.after_next
        if first.kind == "number" and second.kind == "(" and not (first.spaced or second.spaced):
            readings = f"{name.text}^{first.text}(…)", f"{name.text}({first.text}(…))"
            self.fail(two_ways(*readings), name, first)
        in_tex_braces = self.is_command(name) and first.kind == "{"  # which TeX does not print
        is_coefficient = in_tex_braces and second.kind == "number" and self.rest[-3].kind == "}"
        if first.kind in OPENERS and not is_coefficient:
            tree: Syntax = yield self._arguments(name, function, [])
            if in_tex_braces and self.text[self.last.start - 1] != ")":
                if self.next.kind == "^":
                    readings = f"{name.text}(x^n)", f"{name.text}(x)^n"
                    self.fail(two_ways(*readings), name, self.next)
                if (
                    self.starts_operand()
                    and self.split_next().kind == "name"
                    and not self.is_call()
                ):
                    yield self._refuse_argument(name, tree.parts[0], "*")
        else:
            tree = self._applied(name, function, [(yield self._bare_argument(name))], {})
        if base := self.scope.base_of_logarithm(name.text):
            of = self._subscript_tree(name, unicodedata.normalize("NFKC", base))
            divisor = self.op(ops.log, of, first=name)
            tree = self.op(ops.div, tree, divisor, first=name)
        return self.op(ops.power, tree, exponent, first=name) if exponent else tree

    def _exponent_of_function(self) -> Walk[Syntax]:
        """Parse the exponent between a function and its argument, as in sin^2 x."""
        if self.accept("-"):
            minus = self.last
            return self.op(ops.neg, (yield self._exponent_of_function()), first=minus)
        tree: Syntax = yield self.script_operand()
        return tree

    def script_operand(self) -> Walk[Syntax]:
        """Parse one number, name or atom. A name here is never a function call."""
        is_name = self.split_next().kind == "name"
        tree: Syntax = self.name(self.take()) if is_name else self.leaf() or (yield self.atom())
        return tree

    def method(self, receiver: Syntax) -> Walk[Syntax]:
        """Parse what follows a dot, as in x.T or x.sum(axis=0)."""
        dot, name = self.take(), self.take()
        if name.text == "T":
            return self.tree("transpose", ".T", receiver)
        function = self.scope.function(name.text)
        if function is None or self.next.kind != "(":
            self.fail(f"cannot read .{name.text}: for a product, write * in place of the dot", dot)
        tree: Syntax = yield self._arguments(name._replace(kind="library"), function, [receiver])
        tree.start = receiver.start
        return tree

    def _bare_argument(self, name: Token) -> Walk[Syntax]:
        """Parse an argument without brackets, such as the 2x of sin 2x.

        It ends at an operator or at the next function.
        """
        tree: Syntax = yield self.factor()
        is_coefficient = tree.kind == "number"  # so far, as in sin 2πt or sin ω t
        while self.starts_operand() and self.split_next() and not self.starts_function():
            following = self.next
            is_plain = following.kind == "name" and following.text != "e"
            is_greek = self.last.kind == "name" and "α" <= key(self.last.text) <= "ω"
            if tree.kind != "number" and not (
                is_plain and (is_coefficient or is_greek or not following.spaced)
            ):
                yield self._refuse_argument(name, tree, "*")
            self.check_juxtaposition()
            tree = self.tree("product", "", tree, (yield self.factor()))
        sign, following = self.next, self.after_next
        is_tight = not (sign.spaced or following.spaced) and not self.is_command(sign)
        is_scaled = sign.kind == "/" and following.kind == "number"
        if sign.kind in "*/·×" and (is_tight or is_scaled) and not self.starts_function(2):
            yield self._refuse_argument(name, tree, self.take().text)
        return tree

    def _refuse_argument(self, name: Token, near: Syntax, sign: str) -> Walk[None]:
        """Raise FormulaError for text such as sin x/2, offering both sin(x/2) and sin(x)/2.

        `near` is the argument so far, and `sign` the operator between it and the next factor.
        """
        first, second = self.quote(near), self.quote((yield self.factor()))
        readings = f"{name.text}({first}{sign}{second})", f"{name.text}({first}){sign}{second}"
        self.refuse_both(readings, name, self.last)

    def check_juxtaposition(self) -> None:
        """Refuse a next factor that is probably not meant as a product with the last one.

        For example, a number after a factor may be an exponent that pasting flattened, an
        equation's number, or more digits.
        """
        before, token = self.last, self.split_next()
        if token.text.startswith("_") and not token.spaced:
            self.unexpected(token)
        if re.fullmatch(r".*_[i-n] [i-n]", f"{before.text} {token.text}") and not token.spaced:
            self.fail("a subscript of two letters takes braces, as in y_{ij}", before, token)
        if token.spaced and (aside := _ASIDE.match(self.text, token.start)):
            problem = "this looks like a remark or an equation's number: delete it, or write *"
            raise curable(problem, self.text, token._replace(end=aside.end()), rewrites=[""])
        if token.kind != "number":
            return
        if before.kind != "number":
            readings = (f"{self.quote(before)}{sign}{token.text}" for sign in "^*")
            self.fail(two_ways(*readings), token)
        if self.is_inside("["):
            self.fail("the entries of a vector are parted by commas, as in [1, 2]", token)
        joined = before.text + (token.text if token.text.isascii() else f" + {token.text}")
        self.fail(two_ways(joined, f"{before.text}*{token.text}"), token)

    def refuse_decimal_comma(self) -> None:
        """Raise an error if the next comma stands between digits, as in 1,5 or 1,000."""
        before, comma, after = self.last, self.next, self.after_next
        if (
            before.text.isdecimal()
            and after.text.isdecimal()
            and not (comma.spaced or after.spaced)
        ):
            if len(after.text) == 3:
                self.fail(two_ways(*(before.text + x + after.text for x in (".", ""))), comma)
            self.fail(f"for a decimal, write {before.text}.{after.text}; a list is [a, b]", comma)

    def _arguments(self, name: Token, function: Function, operands: list[Syntax]) -> Walk[Syntax]:
        """Parse a call's bracketed arguments, add them to `operands`, and return the call."""
        opener, is_spaced = self.open_bracket(), False
        named: dict[str, Syntax] = {}
        while not (operands and self.last is opener and self.next.kind == ")"):
            keyword = self.next
            if keyword.kind == "word" and self.after_next.kind == "=":
                if keyword.text in named:
                    self.fail(f"{name.text} cannot take {keyword.text}= twice", keyword)
                self.take(), self.take()
                named[keyword.text] = yield self.expression()
                named[keyword.text].start = keyword.start
            elif named:
                self.fail("an argument with no name cannot follow one with a name", keyword)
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
            operands = [self.vector(operands, opener)]
        return self._applied(name, function, operands, named)

    def _applied(
        self, name: Token, function: Function, operands: list[Syntax], named: dict[str, Syntax]
    ) -> Syntax:
        """Return the tree that calls `function` on positional `operands` and `named` keywords.

        Raise FormulaError, pointing at the function's `name`, if the arguments do not suit it.
        """
        if function in FOLDS and len(operands) == 1:
            function = FOLDS[function]
        elif function in FOLDS and name.kind == "library" and name.text in FOLDS.values():
            self.fail(two_ways(f"{name.text}(a, b)", f"{name.text}(a, axis=b)"), name, self.last)
        elif function in (ops.maximum, ops.minimum):
            while len(operands) > 2:
                operands[:2] = [self.op(function, *operands[:2], first=name)]
        if isinstance(function, Op):
            return self._applied_op(name, function, operands, named)
        if function in ("array", "tensor") and len(operands) == 1 and not named:
            return operands[0]
        if function == "where" and len(operands) == 3 and operands[0].kind == "condition":
            return self.tree("cases", None, *operands, first=name)
        if function not in COMPOSITES:
            example = "x > 0, x, 0" if function == "where" else "[1, 2]"
            self.fail(f"write {function} as in {function}({example})", name, self.last)
        parameters = inspect.signature(COMPOSITES[function]).parameters
        needed = [x for x in parameters if x not in OPTIONS]
        if len(operands) != len(needed):
            if len(needed) > 1 or "axis" not in parameters or not operands or named:
                self._refuse_count(name, needed, operands)
            if operands[-1].kind == "number" and len(operands) == 2:
                self.fail(two_ways(f"{name.text}([a, b])", f"{name.text}(a, axis=b)"), name)
            operands = [self.vector(operands, operands[0])]
        options = {}
        for keyword, tree in named.items():
            if OPTIONS.get(keyword) not in parameters:
                self.fail(f"{name.text} cannot take {keyword}= here", tree)
            options[OPTIONS[keyword]] = self._whole_number(tree)
        return self.tree("call", (function, options), *operands, first=name)

    def _applied_op(
        self, name: Token, op: Op, operands: list[Syntax], named: dict[str, Syntax]
    ) -> Syntax:
        """Return the tree that applies a scalar op, with its default arguments filled in."""
        count = len(operands)
        optional = list(op.defaults.items())[count - 1 :] if count else []
        operands += [named.pop(x, self.constant(default)) for x, default in optional]
        if named and count:
            keyword, tree = next(iter(named.items()))
            self.fail(f"{name.text} cannot take {keyword}= here", tree)
        if not count or len(operands) != op.arity:
            signature = operand_signature(op)
            try:
                signature.bind(*operands)
            except TypeError:
                self._refuse_count(name, list(signature.parameters), operands[:count])
        return self.op(op, *operands, first=name)

    def _refuse_count(self, name: Token, wanted: list[str], operands: list[Syntax]) -> None:
        """Raise the error for a call with the wrong number of arguments."""
        hint = ""
        if decimal := re.search(r"\b(\d+),(\d+)", self.text[name.start : self.last.end]):
            hint = f": for a decimal, write {decimal[1]}.{decimal[2]}"
        elif name.text == "log" and len(operands) == 2:
            hint = ": for a base, write log_2(x)"
        problem = f"{name.text}({', '.join(wanted)}) cannot take {len(operands)} argument(s)"
        self.fail(problem + hint, name, self.last)

    def _whole_number(self, tree: Syntax) -> int:
        """Return the integer written for an option, as in axis=-1 or keepdims=True."""
        sign, size = (-1, tree.parts[0]) if tree.detail is ops.neg else (1, tree)
        if size.kind == "name" and size.detail[1] in TRUTHS:
            return TRUTHS[size.detail[1]]
        if size.kind != "number" or not size.detail.is_integer():
            self.fail("this takes a whole number", tree)
        return sign * int(size.detail)
