"""What a view shows: boxes, the edges between them, and the Values behind each.

Numbers here are raw floats. Names are already typeset, but not escaped for any format.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from microgrid.engine import Value

Level = Literal["ops", "neurons", "layers"]
Detail = Literal["auto", "ops", "neurons", "layers"]
NumberKind = Literal["parameter", "value", "local", "grad"]
# A ReLU is "off" if it passes no gradient here, and "dead" if it passes none for a whole batch.
Flag = Literal["", "dead", "off", "saturated", "not finite", "not finite going back"]


@dataclass(frozen=True)
class Number:
    """One place in the picture that holds a number, or a vector of them.

    A "parameter" is known from the start, a "value" comes from the forward pass, and a "local"
    gradient and a "grad" from the backward pass.
    """

    id: str  # of its <text> in the SVG: the owner's id and a key, as in "n3-grad" or "e0-local"
    kind: NumberKind
    entries: Sequence[float]
    caption: str = ""  # stands to its left, as "δ" does


@dataclass(frozen=True)
class Parameter:
    """A weight, a bias or a learnt slope."""

    name: str
    named: bool  # by the user
    node: Value | None  # None for a plain number
    value: float
    grad: float | None  # over all its uses; None for a plain number
    shared: bool  # used elsewhere too, so this neuron gives only a part of `grad`


@dataclass(frozen=True)
class Unit:
    """One neuron on one sample: z = w·x + b, a = f(z), and δ = ∂root/∂z = f′(z) × ∂root/∂a."""

    index: str  # what follows z, a or δ in its names, as in "¹₀"
    activation: str  # f as pictures write it; empty if there is none, and then a is z
    z_node: Value
    a_node: Value
    sample: int  # from 0, among those of its box
    extras: Sequence[Value]  # the parameters of f, such as PReLU's slope
    z: float
    a: float
    slope: float  # f′(z)
    grad: float  # ∂root/∂a
    delta: float
    flag: Flag


@dataclass(eq=False)
class Box:
    """One node of the picture.

    | kind | stands for | keys of its numbers |
    |---|---|---|
    | input | a leaf | value, grad |
    | constant | a plain number that neurons take as an input | value |
    | op | one op | value, grad |
    | neuron | a neuron with its parameters | bias, z, value, slope, grad, delta, bias-grad |
    | layer | the neurons of one depth, on every sample | weight, z, value, delta, weight-grad |
    | group | whatever was folded | value, grad |

    A box leaves out the numbers that would say nothing, so go by `numbers`.
    """

    id: str  # of its <g> in the SVG: "n0", "n1", …
    kind: Literal["input", "constant", "op", "neuron", "layer", "group"]
    name: str  # never empty: "v₁", "v₂", … where the user gave none
    named: bool = True  # false for those made-up names
    operation: str = ""  # "×", "1 + (·)", "tanh", "98 more terms"; empty for an input
    spelt_out: bool = False  # whether `operation` is a formula, and not a bare symbol
    members: Sequence[Value] = ()  # the nodes inside, in topological order
    outputs: Sequence[Value] = ()  # the members whose numbers leave the box
    node: Value | None = None  # the output, if there is just one
    value: float | None = None  # of `node`, or of a constant
    grad: float | None = None  # of `node`
    units: Sequence[Unit] = ()  # one for a neuron, all of them for a layer
    bias: Parameter | None = None  # of a neuron
    parameters: Sequence[Parameter] = ()  # others with no box or edge, such as PReLU's slope
    holds: Sequence[str] = ()  # lines that say what a layer or a group holds
    flag: Flag = ""
    numbers: list[Number] = field(default_factory=list)


@dataclass(eq=False)
class Edge:
    """One use of `source` by `target`. An op that uses a box twice has two edges from it.

    Where `source.node` is set, its gradient is the sum of `flow` over its outgoing edges. Where
    `target.node` is set too, flow = target.grad × local. Into a neuron, local = f′(z) × weight.
    The keys of its numbers are local; or weight and weight-grad; or, into a group with several
    outputs, flow.
    """

    id: str  # of its <g> in the SVG: "e0", "e1", …
    source: Box
    target: Box
    local: float | None = None  # ∂target/∂source along this edge
    flow: float | None = None  # what the backward pass sends along it
    position: int | None = None  # among `target.node.operands`, or a neuron's inputs
    weight: Parameter | None = None
    numbers: list[Number] = field(default_factory=list)


@dataclass(eq=False)
class Scene:
    """Boxes in topological order with the root last, and edges in the order of their targets."""

    level: Level
    boxes: list[Box]
    edges: list[Edge]
    legend: dict[str, str]  # what each kind of number means here
    notes: list[str] = field(default_factory=list)  # sentences that say what was folded

    @property
    def root(self) -> Box:
        return self.boxes[-1]

    @property
    def numbers(self) -> list[Number]:
        owners: list[Box | Edge] = [*self.boxes, *self.edges]
        return [number for owner in owners for number in owner.numbers]


def add_number(
    owner: Box | Edge, key: str, kind: NumberKind, entries: Sequence[float], caption: str = ""
) -> None:
    if entries:
        owner.numbers.append(Number(f"{owner.id}-{key}", kind, entries, caption))
