"""Writing the text of an LLVM function, by ordinary Python arithmetic on `Register` objects."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any


def _operator(
    on_floats: str, on_wholes: str, is_reflected: bool = False
) -> Callable[[Register, Any], Register]:
    """Return a Register method that emits the given instruction for floats or for integers."""

    def method(register: Register, other: Any) -> Register:
        a, b = register.function.alike(*((other, register) if is_reflected else (register, other)))
        name = on_floats if a.kind == "double" else on_wholes
        return a.function.emit("i1" if "cmp" in name else a.kind, a.width, f"{name} {a}, {b.name}")

    return method


class Register:
    """An LLVM value: a number, a bool or a pointer, or a vector of `width` of them.

    `kind` is its LLVM type. Each operator emits an instruction and returns its result.
    """

    def __init__(self, function: Function, kind: str, width: int, name: str) -> None:
        self.function, self.kind, self.width, self.name = function, kind, width, name

    def __str__(self) -> str:
        return f"{_type(self.kind, self.width)} {self.name}"

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", True)
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    __eq__, __ne__ = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")  # type: ignore[assignment]
    __and__, __or__ = _operator("", "and"), _operator("", "or")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")

    def __neg__(self) -> Register:
        return self.function.emit("double", self.width, f"fneg {self}")

    def __abs__(self) -> Register:
        return self.intrinsic("fabs")

    def to(self, kind: str, how: str = "bitcast") -> Register:
        """Convert this value to another type, with the LLVM cast instruction `how`."""
        if kind == self.kind:
            return self
        return self.function.emit(kind, self.width, f"{how} {self} to {_type(kind, self.width)}")

    def intrinsic(self, name: str, *others: Any) -> Register:
        """Call the LLVM intrinsic `name` on this value and any others."""
        first, *rest = self.function.alike(self, *others)
        suffix = f"v{first.width}" * (first.width > 1) + first.kind.replace("double", "f64")
        return self.function.call(first.kind, first.width, f"@llvm.{name}.{suffix}", first, *rest)

    def select(self, if_true: Any, if_false: Any) -> Register:
        """Use this value as a condition, to choose between two others entry by entry."""
        a, b = self.function.alike(if_true, if_false, width=self.width)
        return self.function.emit(a.kind, a.width, f"select {self}, {a}, {b}")

    def shuffled(self, other: Register, places: Sequence[int]) -> Register:
        """Return a vector of the entries at `places` in this vector followed by `other`."""
        mask = self.function.vector("i32", places)
        return self.function.emit(self.kind, len(places), f"shufflevector {self}, {other}, {mask}")

    def entries(self) -> list[Register]:
        """Return each entry of this vector as a scalar register."""
        texts = (f"extractelement {self}, i32 {i}" for i in range(self.width))
        return [self.function.emit(self.kind, 1, x) for x in texts] if self.width > 1 else [self]

    def folded(self, join: Callable[[Any, Any], Register]) -> Register:
        """Reduce this vector to one scalar, by repeatedly combining its halves with `join`."""
        if self.width <= 2:
            return join(*self.entries()) if self.width == 2 else self
        half = self.width // 2
        return join(*(self.shuffled(self, range(i, i + half)) for i in (0, half))).folded(join)

    # As a pointer

    def at(self, offset: Any, kind: str = "i64") -> Register:
        """Return this pointer advanced by `offset` items of the type `kind`."""
        offset = self.function.widened(offset, "i64", 1)
        return self.function.emit("ptr", 1, f"getelementptr {kind}, {self}, {offset}")

    def load(self, offset: Any = 0, width: int = 1, kind: str = "double") -> Register:
        """Load `width` consecutive items, starting `offset` items past this pointer."""
        text = f"load {_type(kind, width)}, {self.at(offset, kind)}, align 4"
        return self.function.emit(kind, width, text)

    def store(self, offset: Any, x: Register, adds: bool = False) -> None:
        """Store `x` at `offset` items past this pointer, or with `adds` add it to what is there."""
        x = self.load(offset, x.width) + x if adds else x
        self.function.lines.append(f"store {x}, {self.at(offset, x.kind)}, align 4")


def _type(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


class Function:
    """An LLVM function being written. It takes pointers, and returns null if a check fails."""

    def __init__(self, name: str, count: int) -> None:
        self.arguments = [Register(self, "ptr", 1, f"%a{i}") for i in range(count)]
        self.lines = [f"define ptr @{name}({', '.join(map(str, self.arguments))}) nounwind {{"]
        self.declarations: set[str] = set()
        self._begin("start")

    def text(self, result: Register) -> str:
        """Return the finished source of the function, which returns `result`."""
        return "\n".join([*self.lines, f"ret {result}", "failed:", "ret ptr null", "}"])

    def emit(self, kind: str, width: int, text: str) -> Register:
        """Append an instruction, and return the register that holds its result."""
        register = Register(self, kind, width, f"%v{len(self.lines)}")
        self.lines.append(f"{register.name} = {text}")
        return register

    def call(self, kind: str, width: int, name: str, *operands: Register) -> Register:
        """Emit a call of the function `name`, and return the register that holds its result.

        The result has the type `kind` and this `width`. A name that starts with @ is also declared.
        """
        if name.startswith("@"):
            types = ", ".join(_type(x.kind, x.width) for x in operands)
            self.declarations.add(f"declare {_type(kind, width)} {name}({types})")
        return self.emit(
            kind, width, f"call {_type(kind, width)} {name}({', '.join(map(str, operands))})"
        )

    def vector(self, kind: str, entries: Sequence[object]) -> Register:
        """Return a constant vector with these entries."""
        return Register(self, kind, len(entries), f"<{', '.join(f'{kind} {x}' for x in entries)}>")

    def joined(self, entries: Sequence[Register]) -> Register:
        """Pack scalar registers into one vector."""
        if len(entries) == 1:
            return entries[0]
        whole = Register(self, entries[0].kind, len(entries), "poison")
        for i, x in enumerate(entries):
            whole = self.emit(x.kind, whole.width, f"insertelement {whole}, {x}, i32 {i}")
        return whole

    def widened(self, x: Any, kind: str, width: int) -> Register:
        """Return a register of this width that repeats `x`, a Python number or a scalar register.

        A number takes the LLVM type `kind`. A register that has the width is returned as it is.
        """
        if not isinstance(x, Register):
            text = f"0x{struct.pack('>d', x).hex()}" if kind == "double" else str(int(x))
            return self.vector(kind, [text] * width) if width > 1 else Register(self, kind, 1, text)
        if x.width == width:
            return x
        pair = self.joined([x, x])
        return pair.shuffled(pair, [0] * width)

    def alike(self, *operands: Any, width: int = 1) -> list[Register]:
        """Convert numbers and registers to registers of one type and width."""
        registers = [x for x in operands if isinstance(x, Register)]
        width = max([width, *(x.width for x in registers)])
        return [
            self.widened(x, registers[0].kind if registers else "double", width) for x in operands
        ]

    # Control

    def _begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def require(self, condition: Register) -> None:
        """Emit a check that makes the function return null unless `condition` holds."""
        label = f"b{len(self.lines)}"
        self.lines.append(f"br {condition}, label %{label}, label %failed")
        self._begin(label)

    def loop(
        self, stop: Any, step: int, body: Callable[..., Sequence[Register]], *carried: Register
    ) -> Sequence[Register]:
        """Emit a loop of `carried = body(i, *carried)`, and return the last `carried`.

        i goes from 0 to below `stop` in steps of `step`. The body always runs at least once.
        """
        label, before = f"b{len(self.lines)}", self._block
        firsts = [self.widened(0, "i64", 1), *carried]
        self.lines.append(f"br label %{label}")
        self._begin(label)
        top = len(self.lines)
        phis = [
            self.emit(x.kind, x.width, f"phi {_type(x.kind, x.width)} [{x.name}, %{before}]")
            for x in firsts
        ]
        nexts = [*body(*phis), phis[0] + step]
        for line, x in enumerate([nexts[-1], *nexts[:-1]], top):
            self.lines[line] += f", [{x.name}, %{self._block}]"
        self.lines.append(f"br {nexts[-1] < stop}, label %{label}, label %{label}.end")
        self._begin(f"{label}.end")
        return nexts[:-1]
