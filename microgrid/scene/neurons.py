"""Finding the neurons in a graph: those that `nn` marked, and those written out with `mg.dot`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from microgrid import ops
from microgrid.core.operation import Op
from microgrid.engine import Value, backpropagate
from microgrid.ops import split_dot
from microgrid.scene.record import Record
from microgrid.scene.scene import Flag

SATURATED = 0.02  # a slope below this: |z| > 3.9 for the sigmoid, and |z| > 2.6 for tanh

_SATURATING = {ops.sigmoid, ops.tanh, ops.softplus, ops.elu}
_ACTIVATIONS = {*_SATURATING, ops.relu, ops.leaky_relu, ops.swish, ops.sign}


@dataclass(eq=False, slots=True)
class Site:
    """Where one neuron was applied to one sample."""

    members: list[Value]  # z first and a last
    weights: Sequence[Value | float]
    inputs: Sequence[Value | float]
    bias: Value | float
    first: Value  # parameter, by which to know the neuron again
    depth: int = 0  # the most neurons on a path to here, this one included
    layer: int = 0  # these two as in `nn.Role`
    index: int | None = None
    slope: float = 1.0  # f′(z)
    flag: Flag = ""

    @property
    def neuron(self) -> tuple[int, int | None, Value]:
        """The same for every sample that one neuron sees."""
        return self.layer, self.index, self.first

    @property
    def activation(self) -> str:
        a = self.members[-1]
        if len(self.members) == 1 or a.op is None:
            return ""
        if not a.role:
            return a.op.symbol
        name: str = a.role.activation
        return ops.TABLE[name].symbol if name in ops.TABLE else name.replace("prelu", "PReLU")


def flag_of(op: Op | None, slope: float) -> Flag:
    """Whether an activation with this slope lets little or no gradient through."""
    if op is ops.relu and slope == 0:
        return "off"
    return "saturated" if op in _SATURATING and abs(slope) < SATURATED else ""


class Network:
    """The neurons of a graph, and their parameters."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.sites = self._find_sites()
        self.parameters = self._find_parameters()
        if any(not self.parameters.isdisjoint(site.inputs) for site in self.sites):
            # Where a weight is also an input, which is which is anyone's guess.
            self.sites = [s for s in self.sites if self.parameters.isdisjoint(s.inputs)]
            self.parameters = self._find_parameters()
        self.depths = self._measure_depths()
        self._number_and_flag()
        self.repeats = len({site.first for site in self.sites}) < len(self.sites)

    def _find_sites(self) -> list[Site]:
        order, sites = self.record.order, dict[Value, Site]()
        latest = 0  # where the last z that `nn` marked stands in the order
        for place, node in enumerate(order):
            if node.op is None:
                continue
            if node.role and node.role.part == "a":
                # An activation runs right after its z, so it made all the nodes in between.
                z = order[latest]
                if z in sites and z.role and len(sites[z].members) == 1:
                    self._activate(sites[z], order[latest + 1 : place + 1])
            elif node.op is ops.dot:
                latest = place if node.role else latest
                if site := _site_of(node):
                    sites[node] = site
            elif sites and node.op in _ACTIVATIONS:
                first = node.operands[0]
                if isinstance(first, Value) and first in sites and not first.role:
                    self._activate(sites[first], [node])
        # A bare w·x, with neither bias nor activation, may be any weighted sum.
        return [
            site
            for z, site in sites.items()
            if z.role or len(site.members) > 1 or isinstance(site.bias, Value)
        ]

    def _activate(self, site: Site, nodes: list[Value]) -> None:
        """Take an activation's nodes into the neuron, if nothing else uses what is inside."""
        z, inputs, uses = site.members[0], self.record.inputs, self.record.uses
        if len(nodes) == 1 and inputs[nodes[0]][:1] == (z,) and uses[z] == 1:
            site.members, site.slope = [z, *nodes], nodes[0].local_grads[0]
            return
        members = [z, *(node for node in nodes if node.op)]
        inner_uses = Counter(x for node in members for x in inputs[node])
        if all(uses[node] == inner_uses[node] for node in members[:-1]):
            site.members, site.slope = members, local_grads_across(members[1:]).get(z, 0.0)

    def _find_parameters(self) -> set[Value]:
        found = {x for site in self.sites for x in (*site.weights, site.bias)}
        for site in self.sites:
            found.update(self.extra_parameters(site))
        return {x for x in found if isinstance(x, Value)}

    def extra_parameters(self, site: Site) -> list[Value]:
        """The leaves that an activation takes, such as PReLU's slope."""
        inputs = self.record.inputs
        return list({x: None for node in site.members[1:] for x in inputs[node] if x.op is None})

    def _measure_depths(self) -> dict[Value, int]:
        if not self.sites:
            return {}
        starts = {site.members[0] for site in self.sites}
        depths: dict[Value, int] = {}
        for node, inputs in self.record.inputs.items():
            depths[node] = max(map(depths.__getitem__, inputs), default=0) + (node in starts)
        for site in self.sites:
            site.depth = depths[site.members[-1]]
        return depths

    def _number_and_flag(self) -> None:
        indices: dict[int, dict[Value, int]] = {}
        for site in self.sites:
            if role := site.members[0].role:
                site.layer, site.index = role.layer, role.index
            elif len(self.sites) > 1:
                known = indices.setdefault(site.depth, {})
                site.layer = site.depth
                site.index = known.setdefault(site.first, len(known))
            site.flag = flag_of(site.members[-1].op, site.slope)
        times_off = Counter(site.neuron for site in self.sites if site.flag == "off")
        alive = {site.neuron for site in self.sites if site.flag != "off"}
        for site in self.sites:
            if times_off[site.neuron] > 1 and site.neuron not in alive:
                site.flag = "dead"


def _site_of(z: Value) -> Site | None:
    """The neuron that starts at a `dot` node, if its weights and its bias are plain parameters."""
    weights, inputs, bias = split_dot(z.operands)
    own = [x for x in (*weights, bias) if isinstance(x, Value)]
    if not weights or not own or any(x.op for x in own):
        return None
    site = Site([z], weights, inputs, bias, own[0])
    return site if z.role or set(own).isdisjoint(site.inputs) else None  # w·w is a penalty


def local_grads_across(members: Sequence[Value]) -> dict[Value, float]:
    """∂(last member)/∂x for each x that the members use, counting only paths through them."""
    return backpropagate(members, lambda node: zip(node.inputs, node.local_grads))
