"""What a view shows: boxes, the edges between them, and the Values behind each.

Numbers here are raw floats. Names are already typeset, but not escaped for any format.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from microgrid.core.blocks import Shape
from microgrid.engine import Value
from microgrid.scene.graph import Fault, Graph
from microgrid.scene.tensors import Tensor
from microgrid.symbolic.term import Term

if TYPE_CHECKING:
    from microgrid.scene.names import Names

Level = Literal["ops", "blocks", "neurons", "layers"]
Detail = Literal["auto", "ops", "blocks", "neurons", "layers"]
BoxKind = Literal[
    "input", "constant", "op", "neuron", "layer", "sum", "gate", "fold", "block", "view"
]
NumberKind = Literal["parameter", "value", "local", "grad"]
# A ReLU is "off" if it passes no gradient here, and "dead" if it passes none for a whole batch.
Flag = Literal["", "dead", "off", "saturated"] | Fault

SATURATED = 0.02  # a slope below this: |z| > 3.9 for the sigmoid, and |z| > 2.6 for tanh


@dataclass(frozen=True)
class Number:
    """One place in the picture that holds a number, or a vector of them.

    A "parameter" is known from the start, a "value" comes from the forward pass, and a "local"
    gradient and a "grad" from the backward pass. In forward mode a "grad" is a tangent.
    """

    owner: str  # the id of its box or edge
    key: str
    kind: NumberKind
    entries: Sequence[float]
    caption: str = ""  # stands to its left, as "δ" does
    of_parameter: bool = False  # whether it is a parameter or a parameter's gradient
    shape: Shape | None = None  # of a tensor, whose entries go row by row
    given: bool = False  # whether it is the value of a leaf, which shows as it was typed
    unknown: frozenset[int] = frozenset()  # the entries that have no number, and show as empty

    @property
    def id(self) -> str:
        """The id of the number's text element in the SVG, such as "n3-grad" or "e0-local"."""
        return f"{self.owner}-{self.key}"


@dataclass(frozen=True)
class Parameter:
    """A weight, a bias or a learnt slope."""

    name: str
    named: bool  # by the user
    node: Value | None  # None for a plain number
    value: float
    grad: float | None  # over all its uses; None for a plain number
    shared: bool  # used elsewhere too, so this neuron gives only a part of `grad`


@dataclass(eq=False, slots=True)
class Unit:
    """One neuron on one sample: z = w·x + b, and a = f(z)."""

    members: list[Value]  # its ops, in order
    z: Value
    weights: Sequence[Value | float]
    inputs: Sequence[Value | float]
    bias: Value | float
    operand_data: Sequence[float]  # the numbers of those three, in the order of a `dot`
    activation: str = ""  # f as pictures write it; empty if there is none, and then a is z
    extras: Sequence[Value] = ()  # the parameters of f, such as PReLU's slope
    slope: float = 1.0  # f′(z)
    flag: Flag = ""
    layer: int = 0  # from 1, as in zˡ; 0 where the graph has no layers to tell apart
    index: int | None = None  # from 0, as in `layer.neurons`; None for a lone neuron
    depth: int = 0  # the most neurons on a path to here, this one included
    recorded: bool = False  # by `nn`, as against found in what the user wrote by hand

    @property
    def a(self) -> Value:
        return self.members[-1]

    @property
    def activation_members(self) -> list[Value]:
        """The nodes that compute a from z."""
        return self.members[self.members.index(self.z) + 1 :]

    @property
    def neuron(self) -> tuple[int, int | None]:
        """The neuron's layer and index, which are the same on every sample."""
        return self.layer, self.index


@dataclass(eq=False, slots=True)
class Link:
    """One use of the chain rule: a gradient goes from `target` back to its input `source`.

    A box that gives out several numbers has no one target, and no one local gradient.
    """

    source: Value
    target: Value | None
    local: float | None  # ∂target/∂source along this link
    position: int = 0  # of `source` among the operands of `target`, if that is one op
    edge: Edge | None = None  # that shows it
    flat: bool = False  # whether it lets no gradient through, not even an infinite one
    flow: float = 0.0  # what the pass sends along it
    before: float = 0.0  # what the receiver held until then

    @property
    def after(self) -> float:
        return self.before + self.flow


@dataclass(frozen=True, eq=False)
class Definition:
    """A helper symbol that has no box, with its formula. One with no formula is given as data."""

    symbol: Term
    formula: Term | None = None


@dataclass(eq=False)
class BoxFormula:
    """A box's output as a formula of its inputs, with the symbols that its edges' rules use."""

    term: Term
    steps: list[Definition] = field(default_factory=list)  # on the way to the output, such as z
    last: Term | None = None  # the output from those steps, if that differs from `term`
    parts: dict[Tensor, Term] = field(default_factory=dict)  # several outputs, as slices of z
    for_rules: list[Definition] = field(default_factory=list)  # such as a cross-entropy's p
    delta: Definition | None = None  # the gradient that the rules start from
    tangents: list[Definition] = field(default_factory=list)  # in forward mode; the output's last


@dataclass(eq=False)
class Box:
    """One box of the picture: an input, an op, or a group of ops.

    | kind | stands for | keys of its numbers |
    |---|---|---|
    | input | a leaf | value, grad |
    | constant | a plain number that neurons take as an input | value |
    | op | one op | value, grad |
    | neuron | a neuron with its parameters | bias, z, value, slope, grad, delta, bias-grad |
    | layer | a layer's neurons, on every sample | weight, z, value, delta, weight-grad |
    | sum | a run of additions | value, grad |
    | gate | a gate with several outputs | value, grad |
    | fold | whatever was folded | value, grad |
    | block | a line, a call, a turn, an op on arrays, … | value, grad, value1, grad1, … |
    | view | a name for entries of other arrays; it has no members | value, grad |

    Among blocks, inputs and constants have a value and a grad for each of their `tensors` too.
    A box leaves out the numbers that would say nothing, so go by `numbers`.
    """

    id: str  # of its <g> in the SVG: "n0", "n1", …
    kind: BoxKind
    name: str = ""  # never empty in a scene: "v₁", "v₂", … where the user gave none
    named: bool = True  # false for those made-up names
    operation: str = ""  # "×", "1 + (·)", "tanh", "98 more terms"; empty for an input
    spelt_out: bool = False  # whether `operation` is a formula, and not a bare symbol
    members: Sequence[Value] = ()  # the nodes inside, in topological order
    outputs: Sequence[Value] = ()  # the members whose numbers leave the box
    node: Value | None = None  # the output, if there is just one
    value: float | None = None  # of `node`, or of a constant
    grad: float | None = None  # of `node`
    view_grad: np.ndarray | None = None  # the sum over the uses of the view, and not of its nodes
    units: Sequence[Unit] = ()  # one for a neuron, all of them for a layer
    bias: Parameter | None = None  # of a neuron
    parameters: Sequence[Parameter] = ()  # others with no box or edge, such as PReLU's slope
    holds: Sequence[str] = ()  # lines that say what a layer or a fold holds
    flag: str = ""  # a Flag, or one of the graph's marks
    unit_flags: Counter[Flag] = field(default_factory=Counter)  # of a layer's neurons
    tensors: Sequence[Tensor] = ()  # what a block gives out; among blocks, what any box does
    has_other_uses: bool = False  # of its tensors, by what the scene does not show
    formula: BoxFormula | None = None
    source: str = ""  # the user's line of code
    inside: Callable[[], Scene] | None = None  # what the box opens into
    numbers: list[Number] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)  # in the order of the backward pass


@dataclass(eq=False)
class Edge:
    """One use of `source` by `target`. An op that uses a box twice has two edges from it.

    Where `source.node` is set, its gradient is the sum of `flow` over its outgoing edges. Where
    `target.node` is set too, flow = target.grad × local. Into a neuron, local = f′(z) × weight.
    The keys of its numbers are local; or weight and weight-grad; or, into a box with several
    outputs, flow.
    """

    id: str  # of its <g> in the SVG: "e0", "e1", …
    source: Box
    target: Box
    local: float | None = None  # ∂target/∂source along this edge
    flow: float | None = None  # what the backward pass sends along it
    position: int | None = None  # among a neuron's inputs
    weight: Parameter | None = None
    # For each of the source's tensors that the target uses, this use's share of its gradient.
    shares: dict[Tensor, np.ndarray] = field(default_factory=dict)
    rules: dict[Tensor, Term] = field(default_factory=dict)  # for those shares, where known
    rule: str = ""  # as the picture writes it, if it is short: "δxᵀ"
    numbers: list[Number] = field(default_factory=list)


@dataclass(eq=False)
class Scene:
    """What a view shows: boxes and edges, in no particular format.

    The boxes are in topological order with the root last, and the edges in the order of their
    targets.
    """

    level: Level
    graph: Graph
    boxes: list[Box]
    edges: list[Edge]
    names: Names
    legend: dict[str, str]  # what each kind of number means here
    notes: list[str] = field(default_factory=list)  # sentences that say what was folded
    trail: Sequence[str] = ()  # the boxes that this scene is the inside of, from the top down
    seeded: Callable[[Value], Scene] | None = None  # the same boxes, in forward mode
    counterpart: Callable[[Any], Any] = lambda thing: thing  # as in a bridge's `Translation`

    @property
    def root(self) -> Box:
        return self.boxes[-1]

    @property
    def elements(self) -> list[Box | Edge]:
        """The boxes, and then the edges."""
        return [*self.boxes, *self.edges]

    @property
    def numbers(self) -> list[Number]:
        return [number for owner in self.elements for number in owner.numbers]


def add_number(
    owner: Box | Edge,
    key: str,
    kind: NumberKind,
    entries: Sequence[float],
    caption: str = "",
    **details: Any,
) -> None:
    """Add a place for a number or a vector to a box or an edge, unless there are no entries."""
    is_of_leaves = kind == "value" and not any(x.op for x in getattr(owner, "members", ()))
    if entries:
        given = kind == "parameter" or is_of_leaves
        owner.numbers.append(Number(owner.id, key, kind, entries, caption, given=given, **details))
