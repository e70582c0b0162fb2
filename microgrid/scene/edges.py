"""The edges of a scene: one for each use of a number, and one for the use of a whole vector."""

from collections.abc import Callable, Iterator, Mapping

from microgrid.engine import Value
from microgrid.scene.naming import neuron_index
from microgrid.scene.neurons import Site, local_grads_across
from microgrid.scene.parts import Cluster, Part, Partition
from microgrid.scene.record import Record
from microgrid.scene.scene import Box, Edge, Parameter, add_number


class Wiring:
    def __init__(
        self,
        record: Record,
        boxes: Mapping[Part, Box],
        parameter: Callable[[Value | float, str], Parameter],
    ) -> None:
        self.record, self.boxes, self.parameter = record, boxes, parameter
        self.giving = {box.node: box for box in boxes.values() if box.node is not None}

    def edges(self, partition: Partition) -> list[Edge]:
        edges = []
        for part, box in self.boxes.items():
            inputs = dict.fromkeys(partition.inputs[part])
            sources = [self.boxes[x] for x in inputs]
            if isinstance(part, Value):
                found = list(self._into_op(part, box))
            elif part.kind == "neuron":
                constants = {x.position: self.boxes[x] for x in inputs if isinstance(x, Cluster)}
                found = list(self._into_neuron(part.sites[0], box, constants))
            else:
                found = list(self._into_fold(box, sources))
            joined = {edge.source for edge in found}
            edges += found + [Edge("", source, box) for source in sources if source not in joined]
        for i, edge in enumerate(edges):
            self._finish(edge, f"e{i}")
        return edges

    def _into_op(self, node: Value, box: Box) -> Iterator[Edge]:
        positions = [i for i, x in enumerate(node.operands) if isinstance(x, Value)]
        for position, x, local in zip(positions, node.inputs, node.local_grads, strict=True):
            if x in self.giving:
                yield Edge("", self.giving[x], box, local, position=position)

    def _into_neuron(
        self, site: Site, box: Box, constants: Mapping[int | None, Box]
    ) -> Iterator[Edge]:
        z, *activation = site.members
        slopes = z.partials[len(site.weights) :]
        for i, (w, x, slope) in enumerate(zip(site.weights, site.inputs, slopes)):
            if source := self.giving.get(x) if isinstance(x, Value) else constants.get(i):
                weight = self.parameter(w, "w" + neuron_index(site.layer, site.index, i))
                yield Edge("", source, box, site.slope * slope, position=i, weight=weight)
        for x, local in local_grads_across(activation).items() if activation else ():
            if self.giving.get(x, box) is not box:  # the activation takes it from outside
                yield Edge("", self.giving[x], box, local)

    def _into_fold(self, box: Box, sources: list[Box]) -> Iterator[Edge]:
        flows = {source.node: 0.0 for source in sources if source.node is not None}
        if not flows:
            return
        if box.node is not None:
            local_grads = local_grads_across(box.members)
            yield from (Edge("", self.giving[x], box, local_grads[x]) for x in flows)
            return
        for member in box.members:
            inputs = self.record.inputs[member]
            if not flows.keys().isdisjoint(inputs):
                for x, local in zip(inputs, member.local_grads, strict=True):
                    if x in flows:
                        flows[x] += self.record.grads[member] * local
        yield from (Edge("", self.giving[x], box, flow=flow) for x, flow in flows.items())

    def _finish(self, edge: Edge, name: str) -> None:
        edge.id = name
        if weight := edge.weight:
            add_number(edge, "weight", "parameter", [weight.value])
            add_number(edge, "weight-grad", "grad", [] if weight.grad is None else [weight.grad])
        elif edge.local is not None:
            add_number(edge, "local", "local", [edge.local])
        elif edge.flow is not None and not self.record.stored:  # no `.grad` holds a flow
            add_number(edge, "flow", "grad", [edge.flow])
        if edge.local is not None and edge.target.grad is not None:
            edge.flow = edge.target.grad * edge.local
