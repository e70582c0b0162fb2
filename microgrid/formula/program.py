"""From statements to a flat list of ops, in the order in which they are to run."""

import ast
import difflib
import math
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import numpy as np

from microgrid import ops
from microgrid.core.custom import DEFINED, operand_signature
from microgrid.core.operation import Op
from microgrid.formula.syntax import Statement
from microgrid.formula.tokens import FormulaError, Token, key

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
        self.parameters: dict[str, None] = {}  # the keys that f(w, x) = … lists, in order
        self.assigned: dict[str, int] = {}
        self._functions = _functions()
        self._headers: set[str] = set()  # each f of an f(w, x) = …
        results = {self._add_statement(statement): statement for statement in statements}
        used = {x for _, operands, _ in self.instructions for x in operands if type(x) is int}
        for (result, statement), following in zip(results.items(), statements[1:]):
            if result not in used:
                _refuse_lost_result(statement, following)

    def _add_statement(self, statement: Statement) -> int:
        listed = map(self._name, statement.parameters)
        self.parameters |= {x: None for x in listed if isinstance(x, str)}
        count = len(self.instructions)
        result = self._add_tree(statement)
        if len(self.instructions) == count:  # y = x gets a node of its own, so x keeps its label
            self._emit(ops.identity, [result])
        if statement.target is not None:
            self.instructions[-1] = self.instructions[-1]._replace(label=statement.target.text)
            self.assigned[key(statement.target.text)] = len(self.instructions) - 1
            if statement.parameters:
                self._headers.add(statement.target.text)
        return len(self.instructions) - 1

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
        name, op = token.text, self._function(statement, token)
        operands, values = operands[: len(call.args)], operands[len(call.args) :]
        optional: dict[str, Reference] = dict(list(op.defaults.items())[len(operands) - 1 :])
        keywords = [statement.token(keyword) for keyword in call.keywords]
        for i, keyword in enumerate(keywords):
            if keyword.text not in optional or keyword.text in (k.text for k in keywords[:i]):
                statement.fail(f"{name} cannot take {keyword.text}= here", keyword)
            optional[keyword.text] = values[i]
        operands += optional.values()

        signature = operand_signature(op)
        try:
            signature.bind(*operands)
        except TypeError:
            wanted, count = ", ".join(signature.parameters), len(call.args)
            hint = ": a decimal is written 0.5, not 0,5" if count > 1 else ""
            statement.fail(f"{name}({wanted}) cannot take {count} argument(s){hint}", token)
        return self._emit(op, operands)

    def _function(self, statement: Statement, token: Token) -> Op:
        name, functions = token.text, self._functions
        if name in self._headers:
            statement.fail(f"{name}(…) = only labels a result, and cannot be called", token)
        op = functions.get(name) or functions.get(name.lower() if name.isascii() else name)
        if op is None:
            statement.fail(f"{name} is not a known function. {_advice(name, functions)}", token)
        return op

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


def _advice(name: str, functions: Iterable[str]) -> str:
    if isinstance(vars(np).get(name), np.ufunc) and name != "power":  # sinh is no typo for sin
        return "Write it with exp, ln and the like, or add it in Python with define_op."
    other_uses = f"Write {name}*(…) for a product, or {name}0 for an index."
    return did_you_mean(name, functions) or other_uses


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


def _refuse_lost_result(statement: Statement, following: Statement) -> NoReturn:
    if statement.target is None:
        statement.fail("only the last statement gives the result: name this one, as in a = …")
    first = following.tokens[0]
    if first.text == "-" and "\n" in statement.text[statement.tokens[-1].place : first.place]:
        following.fail("if this line continues the one above, put the minus at the end of that")
    statement.fail(
        f"nothing after this uses {statement.target.text}. The last statement gives the result, "
        "so put each part before its use",
        statement.target,
    )
