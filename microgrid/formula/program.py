"""From statements to a flat list of ops, in the order in which they are to run."""

import ast
import difflib
import inspect
import math
from collections.abc import Iterable
from typing import NamedTuple

from microgrid import ops
from microgrid.custom import DEFINED
from microgrid.formula.syntax import Statement
from microgrid.formula.tokens import FormulaError, Token, key
from microgrid.operation import Op

CONSTANTS = {"e": math.e, "pi": math.pi}
OPERATORS: dict[type[ast.AST], Op] = {
    ast.Add: ops.add,
    ast.Sub: ops.sub,
    ast.Mult: ops.mul,
    ast.Div: ops.div,
    ast.Pow: ops.power,
    ast.USub: ops.neg,
    ast.Invert: ops.sqrt,  # √ reaches Python as ~
}


class Instruction(NamedTuple):
    op: Op
    operands: tuple["Reference", ...]
    label: str | None = None


Reference = float | str | int  # a number, a variable, or the result of that instruction


class Program:
    def __init__(self, statements: list[Statement]) -> None:
        self.instructions: list[Instruction] = []
        self.inputs: dict[str, str] = {}  # each variable's key, and its name as first typed
        self.parameters: list[str] = []  # the keys that f(w, x) = … lists
        self.assigned: dict[str, int] = {}
        self._functions = _functions()
        for statement, following in zip(statements, [*statements[1:], None]):
            if following is not None:
                _refuse_lost_result(statement, following)
            self._add_statement(statement)

    def _add_statement(self, statement: Statement) -> None:
        for token in statement.parameters:
            if isinstance(variable := self._name(token), str) and variable not in self.parameters:
                self.parameters.append(variable)
        count = len(self.instructions)
        result = self._add_tree(statement)
        if len(self.instructions) == count:  # y = x gets a node of its own, so x keeps its label
            self._emit(ops.identity, [result])
        if statement.target is not None:
            self.instructions[-1] = self.instructions[-1]._replace(label=statement.target.text)
            self.assigned[key(statement.target.text)] = len(self.instructions) - 1

    def _add_tree(self, statement: Statement) -> Reference:
        nodes, waiting = [], [statement.tree]
        while waiting:
            nodes.append(waiting.pop())
            waiting += _children(nodes[-1])
        results: dict[ast.expr, Reference] = {}
        for node in reversed(nodes):  # left to right, and each after its children
            operands = [results[child] for child in _children(node)]
            results[node] = self._add_node(statement, node, operands)
        return results[statement.tree]

    def _add_node(
        self, statement: Statement, node: ast.expr, operands: list[Reference]
    ) -> Reference:
        match node:
            case ast.Constant(value=float(number)):
                return number
            case ast.Name():
                return self._name(statement.token(node))
            case ast.UnaryOp(op=ast.UAdd()):
                return operands[0]
            case ast.UnaryOp(op=operator) | ast.BinOp(op=operator):
                return self._emit(OPERATORS[type(operator)], operands)
            case ast.Call():
                return self._add_call(statement, node, operands)
        raise FormulaError("cannot read this", statement.text, statement.token(node).place)

    def _add_call(self, statement: Statement, call: ast.Call, operands: list[Reference]) -> int:
        token = statement.token(call)
        name, functions = token.text, self._functions
        op = functions.get(name) or functions.get(name.lower() if name.isascii() else name)
        if op is None:
            hint = did_you_mean(name, functions) or f"For a product, write {name}*(…)."
            statement.fail(f"{name} is not a known function. {hint}", token)

        operands, values = operands[: len(call.args)], operands[len(call.args) :]
        names = [statement.token(keyword) for keyword in call.keywords]
        named = dict(zip((name.text for name in names), values))
        optional = dict(list(op.defaults.items())[len(operands) - 1 :]) if operands else {}
        for keyword in names:
            if optional.pop(keyword.text, None) is None:
                statement.fail(f"{name} cannot take {keyword.text}= here", keyword)
        operands += [named.get(*item) for item in list(op.defaults.items())[len(operands) - 1 :]]

        rule = getattr(op.partials, "function", op.partials)
        try:
            inspect.signature(rule).bind("output", *operands)
        except TypeError:
            wanted = ", ".join(list(inspect.signature(rule).parameters)[1:])
            problem = f"{name}({wanted}) cannot take {len(call.args)} argument(s)"
            statement.fail(
                problem + ": a decimal is written 0.5, not 0,5" * bool(call.args[1:]), token
            )
        return self._emit(op, operands)

    def _name(self, token: Token) -> Reference:
        variable = key(token.text)
        if variable in self.assigned:
            return self.assigned[variable]
        self.inputs.setdefault(variable, token.text)
        return variable

    def _emit(self, op: Op, operands: list[Reference]) -> int:
        self.instructions.append(Instruction(op, tuple(operands)))
        return len(self.instructions) - 1


def did_you_mean(name: str, known: Iterable[str]) -> str:
    by_lower = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]}?" if close else ""


def _functions() -> dict[str, Op]:
    """Each op by its name and by its symbol. A user's op cannot displace one from the table."""
    table = [op for op in ops.TABLE.values() if op not in (ops.dot, ops.chosen)]  # not on scalars
    symbols = {op.symbol: op for op in table if op.symbol.isidentifier()}
    return DEFINED | symbols | {op.name: op for op in table} | {"ln": ops.log}


def _children(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.UnaryOp():
            return [node.operand]
        case ast.Call():
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


def _refuse_lost_result(statement: Statement, following: Statement) -> None:
    if statement.target is None:
        statement.fail("only the last statement gives the result: name this one, as in a = …")
    first = following.tokens[0]
    if following.target is None and first.text == "-":
        on_new_line = "\n" in statement.text[statement.tokens[-1].place : first.place]
        if on_new_line and key(statement.target.text) not in (
            key(t.text) for t in following.tokens
        ):
            following.fail("if this line continues the one above, put the minus at the end of that")
