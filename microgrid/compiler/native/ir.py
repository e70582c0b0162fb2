"""Writing the text of an LLVM function, by ordinary Python arithmetic on `Register` objects.

Each operation appends an instruction to the function that `definition` is writing.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_lines: ContextVar[list[str]] = ContextVar("lines")  # of the function that is being written


def _operator(on_floats: str, on_wholes: str = "") -> Callable[[Any, Any], Register]:
    """Return a Register method that emits the given instruction for floats or for integers."""

    def method(*operands: Any) -> Register:
        a, b = alike(*operands)
        name = on_floats if a.kind == "double" else on_wholes
        return emit("i1" if "cmp" in name else a.kind, a.width, f"{name} {a}, {b.name}")

    return method


@dataclass(eq=False)
class Register:
    """An LLVM value: a number, a bool or a pointer, or a vector of `width` of them.

    `kind` is its LLVM type. Each operator emits an instruction and returns its result.
    """

    kind: str
    width: int
    name: str

    def __str__(self) -> str:
        return f"{_type(self.kind, self.width)} {self.name}"

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __truediv__ = _operator("fsub", "sub"), _operator("fdiv")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    __eq__, __ne__ = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")  # type: ignore[assignment]
    __and__, __or__ = _operator("", "and"), _operator("", "or")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")

    def __neg__(self) -> Register:
        return emit("double", self.width, f"fneg {self}")

    def __abs__(self) -> Register:
        return intrinsic("fabs", self)

    def to(self, kind: str, how: str = "bitcast") -> Register:
        """Convert this value to another type, with the LLVM cast instruction `how`."""
        if kind == self.kind:
            return self
        return emit(kind, self.width, f"{how} {self} to {_type(kind, self.width)}")

    def shuffled(self, other: Register, places: Sequence[int]) -> Register:
        """Return a vector of the entries at `places` in this vector followed by `other`."""
        return emit(
            self.kind, len(places), f"shufflevector {self}, {other}, {vector('i32', places)}"
        )

    def entries(self) -> list[Register]:
        """Return each entry of this vector as a scalar register."""
        if self.width == 1:
            return [self]
        return [emit(self.kind, 1, f"extractelement {self}, i32 {i}") for i in range(self.width)]

    def folded(self, join: Callable[[Any, Any], Register]) -> Register:
        """Reduce this vector to one scalar, by repeatedly combining its halves with `join`."""
        if self.width <= 2:
            return functools.reduce(join, self.entries())
        half = self.width // 2
        return join(*(self.shuffled(self, range(i, i + half)) for i in (0, half))).folded(join)

    # As a pointer

    def at(self, offset: Any, kind: str = "i64") -> Register:
        """Return this pointer advanced by `offset` items of the type `kind`."""
        return emit("ptr", 1, f"getelementptr {kind}, {self}, {widened(offset, 1, 'i64')}")

    def load(self, offset: Any = 0, width: int = 1, kind: str = "double") -> Register:
        """Load `width` consecutive items, starting `offset` items past this pointer."""
        return emit(kind, width, f"load {_type(kind, width)}, {self.at(offset, kind)}, align 4")

    def store(self, offset: Any, x: Register, adds: bool = False) -> None:
        """Store `x` at `offset` items past this pointer, or with `adds` add it to what is there."""
        x = self.load(offset, x.width) + x if adds else x
        _lines.get().append(f"store {x}, {self.at(offset, x.kind)}, align 4")


def _type(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def emit(kind: str, width: int, text: str) -> Register:
    """Append an instruction, and return the register that holds its result."""
    lines = _lines.get()
    name = f"%v{len(lines)}"
    lines.append(f"{name} = {text}")
    return Register(kind, width, name)


def call(name: str, *operands: Register) -> Register:
    """Emit a call of the function `name`, whose result has the type of its first operand."""
    kind, width = operands[0].kind, operands[0].width
    return emit(kind, width, f"call {_type(kind, width)} {name}({', '.join(map(str, operands))})")


def intrinsic(name: str, *operands: Any) -> Register:
    """Emit a call of one of LLVM's own functions, such as `sqrt`."""
    return call(f"@llvm.{name}", *alike(*operands))


def select(condition: Register, *choices: Any) -> Register:
    """Choose entry by entry: the first of two `choices` where the condition holds."""
    a, b = alike(*choices, width=condition.width)
    return emit(a.kind, a.width, f"select {condition}, {a}, {b}")


# Vectors


def vector(kind: str, entries: Sequence[object]) -> Register:
    """Return a constant vector with these entries."""
    return Register(kind, len(entries), f"<{', '.join(f'{kind} {x}' for x in entries)}>")


def joined(entries: Sequence[Register]) -> Register:
    """Pack scalar registers into one vector."""
    if len(entries) == 1:
        return entries[0]
    whole = Register(entries[0].kind, len(entries), "poison")
    for i, x in enumerate(entries):
        whole = emit(x.kind, whole.width, f"insertelement {whole}, {x}, i32 {i}")
    return whole


def widened(x: Any, width: int, kind: str = "double") -> Register:
    """Return a register of this width that repeats `x`, a Python number or a scalar register.

    A number takes the LLVM type `kind`. A register that has the width is returned as it is.
    """
    if not isinstance(x, Register):
        text = f"0x{struct.pack('>d', x).hex()}" if kind == "double" else str(int(x))
        return Register(kind, width, f"splat ({kind} {text})" if width > 1 else text)
    if x.width == width:
        return x
    pair = joined([x, x])
    return pair.shuffled(pair, [0] * width)


def alike(*operands: Any, width: int = 1) -> list[Register]:
    """Convert numbers and registers to registers of one type and width."""
    kind = "double"
    for x in operands:
        if isinstance(x, Register):
            kind, width = x.kind, max(width, x.width)
    return [widened(x, width, kind) for x in operands]


# Control

MEMORY, CODE = Register("ptr", 1, "%memory"), Register("ptr", 1, "%code")


def definition(name: str, body: Callable[[], Register]) -> str:
    """Return the source of a function of the pointers MEMORY and CODE, which `body()` emits.

    The function returns the pointer that `body` gives, or null if a check fails.
    """
    _lines.set(lines := [f"define ptr @{name}(ptr %memory, ptr %code) nounwind {{"])
    lines.append(f"ret {body()}\nfailed:\nret ptr null\n}}\n")
    return "\n".join(lines)


def require(condition: Register) -> None:
    """Emit a check that makes the function return null unless `condition` holds."""
    lines = _lines.get()
    label = f"b{len(lines)}"
    lines.append(f"br {condition}, label %{label}, label %failed\n{label}:")


def loop(
    stop: Any, step: int, body: Callable[..., Sequence[Register]], *carried: Register
) -> Sequence[Register]:
    """Emit a loop of `carried = body(i, *carried)`, and return the last `carried`.

    i goes from 0 to below `stop` in steps of `step`. The body always runs at least once.
    """
    lines = _lines.get()
    before, top, after, end = (f"{x}{len(lines)}" for x in ("before", "top", "after", "end"))
    lines.append(f"br label %{before}\n{before}:\nbr label %{top}\n{top}:")
    # A phi takes its first number from before the loop, and the others from after each turn.
    first_phi = len(lines)
    i, *phis = [
        emit(x.kind, x.width, f"phi {_type(x.kind, x.width)} [{x.name}, %{before}]")
        for x in [widened(0, 1, "i64"), *carried]
    ]
    results, i = body(i, *phis), i + step
    for line, x in enumerate([i, *results], first_phi):
        lines[line] += f", [{x.name}, %{after}]"
    lines.append(f"br label %{after}\n{after}:\nbr {i < stop}, label %{top}, label %{end}\n{end}:")
    return results
