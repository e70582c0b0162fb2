"""Check the gradients of a function of Values, by three kinds of evidence on each input.

Each op is checked alone, the graph is searched for dropped gradient, and the whole function is
differenced. If rounding spoils that difference, the first two decide, by the chain rule.
"""

import functools
import math

import numpy as np

from microgrid.checking import kinks, leaks, messages
from microgrid.checking.differences import TOLERANCE, WORST_FIRST, Curve, Estimate, Status, Verdict
from microgrid.checking.flat_graph import FlatGraph
from microgrid.checking.function import Function
from microgrid.checking.report import Report, Row
from microgrid.checking.rules import RuleCheck, check_rules
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value

MANY_INPUTS = 24  # from here on, the ops' own differences stand in for two calls an input
NEAREST_BRANCH = 1e-10  # relative to the input: a branch this close is at the point


class OpByOp(Verdict):
    """A pass for a gradient that differences cannot confirm, but whose ops are all right."""


def examine(function: Function) -> Report:
    """Check a function's gradients, and return one report for all of its outputs.

    A few outputs are checked separately, and many as one weighted sum. Raise ValueError if the
    check passes but the function uses none of `wrt`.
    """
    first = Examination(function)  # whose call shows what outputs there are
    rows, notes = [], []
    findings: dict[object, RuleCheck] = {}  # the first of each kind
    for index, prefix in enumerate(function.row_prefixes):
        function.chosen = index
        examination = Examination(function) if index else first
        rows += examination.rows(prefix)
        notes += examination.notes
        for check in examination.checks.values():
            findings.setdefault((check.status, check.op, check.position), check)

    wrong, unsure, kinked, _ = (
        [check for check in findings.values() if check.status is status] for status in WORST_FIRST
    )
    notes += map(messages.describe_rule, wrong + unsure + kinked)
    if function.weights:
        notes.append(messages.WEIGHTED_SUM.format(len(function.weights)))
    wrong_ops = dict.fromkeys(check.op.name for check in wrong)
    report = Report(tuple(rows), tuple(dict.fromkeys(notes)), tuple(wrong_ops))
    if report and function.ignores_wrt:
        raise ValueError(
            "gradcheck has nothing to check in wrt: the function uses none of those Values. "
            "Are they the parameters of another model?"
        )
    return report


class Examination:
    """The gradient check of one output.

    Each `behind_…` attribute is the set of nodes from which a path leads through such an op:
    `behind_wrong` for an op with a wrong rule, `behind_kink` for an op at a kink, and so on.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        recording = function.record_first()
        self.grads = recording.gradients()
        self.graph = graph = FlatGraph(recording, function.names)
        self.has_many_inputs = len(graph.inputs) >= MANY_INPUTS
        self.notes: list[str] = []

        self.slopes, self.checks = check_rules(graph)
        self.behind_wrong, self.behind_unsure, self.behind_kink, self.behind_saturated = (
            graph.behind(self._edges(status)) for status in WORST_FIRST
        )  # an op that is listed as ok was saturated here, and confirmed at another point
        self.kinks: dict[int, float] = {}  # a bound on the slopes at each
        jumps = []  # and vertical tangents
        for edge in self._edges(Status.KINK):
            if math.isfinite(bound := sum(map(abs, self.checks[edge].sides or ()))):
                self.kinks[edge] = bound
            else:
                jumps.append(edge)
        self.behind_jump = graph.behind(jumps)

    def rows(self, prefix: str) -> list[Row]:
        """Check every input, and return a row for each, whose name starts with `prefix`.

        Every row is UNSURE if the function's value is not finite or changes between calls.
        """
        graph, names = self.graph, self.function.names
        reason = messages.NOT_REPEATABLE
        if not math.isfinite(graph.output):
            reason = f"The function's value is {graph.output}.{self._first_infinite}"
        # With many inputs, the search for leaks compares two more calls, constant by constant.
        elif self._is_repeatable() and (self.has_many_inputs or self._is_repeatable()):
            rows = [self._row(x, prefix + name) for x, name in names.items()]
            if self._is_repeatable():
                return rows
        self.notes, self.checks = [reason], {}
        return [Row(prefix + name, x.data, self.grads.get(x, 0.0)) for x, name in names.items()]

    def _row(self, x: Value, name: str) -> Row:
        """Return an input's row. A wrong op on its path, or a NaN gradient, makes it WRONG."""
        analytic, remark = self.grads.get(x, 0.0), ""
        verdict = self._verdict_by_graph(x, analytic) or self._verdict_by_calls(x, analytic)
        status, estimate, sides = verdict
        numeric = estimate.slope
        if x in self.behind_wrong:  # then the verdict is good only for its estimate
            status = Status.WRONG
            remark = "a wrong op is hidden here" if estimate.allows(analytic) else ""
        elif not (math.isfinite(analytic) or (math.isinf(analytic) and status is Status.KINK)):
            status = Status.WRONG
            self.notes.append(f"A gradient is {analytic}.{self._first_infinite}")
        elif isinstance(verdict, OpByOp):
            remark = "op by op"
            numeric = numeric if math.isclose(numeric, analytic, rel_tol=0.1) else math.nan
            self.notes.append(messages.OP_BY_OP)
        return Row(name, x.data, analytic, numeric, status, remark, sides)

    def _verdict_by_graph(self, x: Value, analytic: float) -> Verdict | None:
        """Judge x's gradient from the recorded graph alone, or return None if that cannot tell."""
        is_at_kink = x in self.behind_kink and x not in self.behind_wrong
        if not (self.has_many_inputs or is_at_kink):
            return None
        if x in self.behind_jump or x in self.behind_unsure or x in self._suspects:
            return None
        if is_at_kink:
            return self._verdict_by_sides(x, analytic, self._sides_through_kinks.get(x))
        slot = self.graph.slots[x]
        numeric = self._chained_slopes.item(slot)
        estimate = Estimate(numeric, 10 * TOLERANCE * abs(numeric))
        if estimate.allows(analytic) or x in self.behind_wrong:
            return Verdict(Status.OK, estimate)
        if abs(self.graph.grads[slot] - analytic) <= TOLERANCE * self.graph.uncancelled[slot]:
            return OpByOp(Status.OK, estimate)
        return None

    def _verdict_by_calls(self, x: Value, analytic: float) -> Verdict:
        """Judge x's gradient by calling the function again with x moved.

        Add a note if gradient is dropped, or if x sits at a branch and cannot be judged.
        """
        function, graph, curve = self.function, self.graph, self._curve(x)
        estimate = curve.quick_estimate(analytic)
        if (analytic and estimate.allows(analytic)) or x in self.behind_wrong:
            return Verdict(Status.OK, estimate)

        at_branch = x in self.behind_jump
        if x in self._suspects:
            amount, edge = leaks.find_leak(function, graph, x)
            if abs(amount) > TOLERANCE * abs(analytic):
                node = graph.locate(edge)[0]
                is_result = node is graph.nodes[-1]
                self.notes.append(
                    messages.describe_leak(function.names[x], amount, node, is_result)
                )
                return Verdict(Status.WRONG, estimate)
            at_branch = at_branch or self._is_at_branch(x, curve)
        if x in self.behind_unsure:
            return Verdict(Status.UNSURE, estimate)

        if at_branch:
            sides = kinks.sides_across_branches(function, graph, x)
        else:
            sides = self._sides_through_kinks.get(x)
        if verdict := self._verdict_by_sides(x, analytic, sides):
            return verdict

        verdict = curve.judge(analytic)
        if verdict.status is Status.OK:
            return verdict
        if not at_branch and x not in self.behind_kink:  # so what looks like a kink is rounding
            if verdict.sides or verdict.status is Status.UNSURE or x in self.behind_saturated:
                return OpByOp(Status.OK, verdict.estimate)
            return verdict
        if verdict.status is Status.UNSURE:
            self.notes.append(messages.AT_A_BRANCH.format(function.names[x]))
        return verdict._replace(status=Status.KINK) if verdict.sides else verdict

    def _verdict_by_sides(
        self, x: Value, analytic: float, sides: kinks.Sides | None
    ) -> Verdict | None:
        """Judge x's gradient by the function's slopes to its left and right, if they are known.

        It is KINK if they differ, OK if the gradient matches them, and else WRONG, with a note.
        """
        if sides is None:
            return None
        verdict = kinks.judge(sides, analytic)
        if verdict.status is Status.WRONG:
            after = dependents(self.graph.nodes, [x])
            places = map(self.graph.locate, self._edges(Status.KINK))
            kinked = [node for node, _, position in places if node.operands[position] in after]
            name, slope = self.function.names[x], verdict.estimate.slope
            self.notes.append(messages.describe_conventions(name, slope, analytic, kinked))
        return verdict

    # Evidence

    def _edges(self, status: Status) -> list[int]:
        """Return the edges whose check of the local gradient had this status."""
        return [edge for edge, check in self.checks.items() if check.status is status]

    def _curve(self, x: Value) -> Curve:
        """Return the change in the output, as a function of the one input x."""
        return Curve(
            lambda place: self.function.call({x: place}).data - self.graph.output,
            lambda place: self.function.record({x: place}).gradients().get(x, 0.0),
            x.data,
            0.0,
            self.graph.noise,
            max(abs(x.data), 1.0) / 2,
        )

    def _is_repeatable(self) -> bool:
        """Whether one more call gives the output of the first."""
        return self.function.call({}).data == self.graph.output

    def _is_at_branch(self, x: Value, curve: Curve) -> bool:
        """Whether a tiny move of x changes the graph's ops or constants, or fails on both sides."""
        step = NEAREST_BRANCH * (abs(x.data) or 1.0)
        steps = [h for h in (step, -step) if not math.isnan(curve.rise(h))]
        changes = (leaks.compare(self.function, self.graph, {x: x.data + h}) for h in steps)
        return not steps or any(change is None or change.edges.size for change in changes)

    @functools.cached_property
    def _suspects(self) -> set[Value]:
        """The inputs that may sit at a branch or drop gradient."""
        return leaks.suspect_inputs(self.function, self.graph)

    @functools.cached_property
    def _chained_slopes(self) -> np.ndarray:
        """Each input's and node's gradient, by the chain rule on each op's finite differences."""
        return self.graph.chain_rule(self.slopes)

    @functools.cached_property
    def _sides_through_kinks(self) -> dict[Value, kinks.Sides]:
        """The left and right slopes for each input that leads to an op at a kink."""
        return kinks.sides_through_kinks(self.graph, self.kinks) if self.kinks else {}

    @functools.cached_property
    def _first_infinite(self) -> str:
        """A sentence on where the graph first has a NaN or an infinity."""
        return messages.describe_first_infinite(self.graph.nodes)
