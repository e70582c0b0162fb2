"""Check the gradients of a function of Values, by three kinds of evidence on each input.

Each op is checked alone, the graph is searched for dropped gradient, and the whole function is
differenced. If rounding spoils that difference, the first two decide, by the chain rule.
"""

import functools
import math
from dataclasses import replace

from microgrid.checking import kinks, leaks, messages
from microgrid.checking.differences import TOLERANCE, Curve, Estimate, Status, Verdict
from microgrid.checking.flat_graph import FlatGraph
from microgrid.checking.function import Function
from microgrid.checking.report import WORST_FIRST, Report, Row, joined
from microgrid.checking.rules import check_rules
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value

MANY_INPUTS = 24  # from here on, the ops' own differences stand in for two calls an input
MOST_KINKS_NAMED = 4
NEAREST_BRANCH = 1e-10  # relative to the input: a branch this close is at the point


def examine(function: Function) -> Report:
    """Check a function's gradients, and return one report for all of its outputs.

    A few outputs are checked separately, and many as one weighted sum. Raise ValueError if the
    check passes but the function uses none of `wrt`.
    """
    result, outputs = Examination(function).report(), function.outputs
    if outputs.are_summed:
        note = f"The gradients are those of a weighted sum of the {len(outputs.names)} outputs."
        result = replace(result, notes=(*result.notes, note))
    elif outputs.names:
        reports = {outputs.names[0]: result}
        for index, name in enumerate(outputs.names[1:], 1):
            outputs.chosen = index
            reports[name] = Examination(function).report()
        result = joined(reports)
    if result and function.wrt and not function.uses_wrt:
        raise ValueError(
            "gradcheck has nothing to check in wrt: the function uses none of those Values. "
            "Are they the parameters of another model?"
        )
    return result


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
        self.notes: list[str] = []

        self.slopes, self.checks = check_rules(graph)
        self.behind_wrong, self.behind_unsure, self.behind_kink, self.behind_saturated = (
            graph.behind(self._edges(status)) for status in WORST_FIRST
        )  # an op that is listed as ok was saturated here, and confirmed at another point
        self.kinks = {
            edge: steepness
            for edge in self._edges(Status.KINK)
            if math.isfinite(steepness := self.checks[edge].steepness)
        }
        jumps = [edge for edge in self._edges(Status.KINK) if edge not in self.kinks]
        self.behind_jump = graph.behind(jumps)  # or behind a vertical tangent

    def report(self) -> Report:
        """Check every input, and return a Report with a row for each and notes on faulty ops.

        Every row is UNSURE if the function's value is not finite or changes between calls.
        """
        if not math.isfinite(self.graph.output):
            culprit = messages.describe_first_infinite(self.graph.nodes)
            return self._given_up(f"The function's value is {self.graph.output}. {culprit}")
        # With many inputs, the search for leaks compares two more calls, constant by constant.
        if not self._is_repeatable(calls=2 if len(self.graph.inputs) < MANY_INPUTS else 1):
            return self._given_up(messages.NOT_REPEATABLE)
        rows = tuple(map(self._row, self.graph.inputs))
        if not self._is_repeatable(calls=1):
            return self._given_up(messages.NOT_REPEATABLE)

        # One note for each kind of finding, from the first op that shows it
        findings = {(c.status, c.op, c.position): c for c in reversed(self.checks.values())}
        checks = [c for c in reversed(findings.values()) if c.status is not Status.OK]
        checks.sort(key=lambda check: check.status is not Status.WRONG)
        notes = list(map(messages.describe_rule, checks))
        wrong_ops = [check.op.name for check in checks if check.status is Status.WRONG]
        return Report(
            rows, tuple(dict.fromkeys(self.notes + notes)), tuple(dict.fromkeys(wrong_ops))
        )

    def _row(self, x: Value) -> Row:
        """Return an input's row. A wrong op on its path, or a NaN gradient, makes it WRONG."""
        row = self._row_by_chain_rule(x) or self._row_by_calls(x)
        if x in self.behind_wrong:
            remark = "a wrong op is hidden here" if row.status is Status.OK else ""
            return replace(row, status=Status.WRONG, remark=remark)
        infinite_slope = math.isinf(row.analytic) and row.status is Status.KINK
        if not math.isfinite(row.analytic) and not infinite_slope:
            self.notes.append(f"A gradient is {row.analytic}. {self._first_infinite}".strip())
            return replace(row, status=Status.WRONG)
        return row

    def _row_by_chain_rule(self, x: Value) -> Row | None:
        """Return x's report row from the recorded graph alone, or None if that cannot decide."""
        if x in self.behind_jump or x in self.behind_unsure:
            return None
        if x in self.behind_kink and x not in self.behind_wrong:
            sides = None if x in self._suspects else self._sides_through_kinks.get(x)
            return self._row_from_sides(x, sides) if sides else None
        if len(self.graph.inputs) < MANY_INPUTS or x in self._suspects:
            return None
        slot, analytic = self.graph.slots[x], self.grads.get(x, 0.0)
        numeric = self._chained_slopes[slot]
        if math.isclose(numeric, analytic, rel_tol=10 * TOLERANCE):
            return self._new_row(x, numeric, Status.OK)
        if x in self.behind_wrong:
            return self._new_row(x, numeric, Status.WRONG)
        if abs(self.graph.grads[slot] - analytic) <= TOLERANCE * self.graph.uncancelled[slot]:
            return self._op_by_op(self._new_row(x, numeric, Status.OK))
        return None

    def _row_by_calls(self, x: Value) -> Row:
        """Return x's report row, judged by calling the function again with x moved.

        Add a note if gradient is dropped, or if x sits at a branch and cannot be judged.
        """
        analytic, curve = self.grads.get(x, 0.0), self._curve(x)
        if analytic == 0 and curve.is_flat():  # as behind a dead ReLU, or lost in rounding
            verdict = Verdict(Status.OK, Estimate(0.0))
        else:
            verdict = curve.judge_quickly(analytic)
        row = self._new_row(x, verdict.estimate.slope, verdict.status)
        if (row.status is Status.OK and analytic != 0) or x in self.behind_wrong:
            return row

        if x in self._suspects:
            leak = leaks.find_leak(self.function, self.graph, x)
            if abs(leak.amount) > TOLERANCE * abs(analytic):
                node = self.graph.locate(leak.edge)[0]
                is_result = node is self.graph.nodes[-1]
                self.notes.append(messages.describe_leak(row.name, leak.amount, node, is_result))
                return replace(row, status=Status.WRONG)
        if x in self.behind_unsure:
            return replace(row, status=Status.UNSURE)

        at_branch = x in self.behind_jump or self._is_at_branch(x, curve)
        if at_branch:
            sides = kinks.sides_across_branches(self.function, self.graph, x)
        else:
            sides = self._sides_through_kinks.get(x)
        if sides:
            return self._row_from_sides(x, sides)

        if verdict.status is not Status.OK:
            verdict = curve.judge(analytic)
        row = self._new_row(x, verdict.estimate.slope, verdict.status, verdict.sides)
        if row.status is Status.OK:
            return row
        if not at_branch and x not in self.behind_kink:  # so what looks like a kink is rounding
            is_coarse = row.sides or row.status is Status.UNSURE or x in self.behind_saturated
            return self._op_by_op(row) if is_coarse else row
        if row.sides:
            return replace(row, status=Status.KINK)
        if row.status is Status.UNSURE:
            self.notes.append(messages.describe_branch(row.name))
        return row

    def _row_from_sides(self, x: Value, sides: kinks.Sides) -> Row:
        """Return x's report row, given the function's slopes to its left and right.

        It is KINK if they differ, OK if the gradient matches them, and otherwise WRONG, with a
        note.
        """
        left, right = sides.left.slope, sides.right.slope
        if sides.is_kink:
            return self._new_row(x, math.nan, Status.KINK, (left, right))
        row = self._new_row(x, (left + right) / 2, Status.OK)
        if sides.allows(row.analytic):
            return row
        after = dependents(self.graph.nodes, [x])
        places = map(self.graph.locate, self._edges(Status.KINK))
        kinked = [node for node, _, position in places if node.operands[position] in after]
        self.notes.append(messages.describe_conventions(row, kinked[:MOST_KINKS_NAMED]))
        return replace(row, status=Status.WRONG)

    def _new_row(
        self, x: Value, numeric: float, status: Status, sides: tuple[float, float] | None = None
    ) -> Row:
        name, analytic = self.function.names[x], self.grads.get(x, 0.0)
        return Row(name, x.data, analytic, numeric, status, sides=sides)

    def _op_by_op(self, row: Row) -> Row:
        """Return the row marked OK with the remark "op by op", and add a note that explains it.

        This is for a gradient that differences cannot confirm, though each op on its path is right.
        """
        self.notes.append(messages.OP_BY_OP)
        is_close = math.isclose(row.numeric, row.analytic, rel_tol=0.1)
        numeric = row.numeric if is_close else math.nan
        return replace(row, numeric=numeric, status=Status.OK, remark="op by op", sides=None)

    def _given_up(self, reason: str) -> Report:
        """Return a report in which every input is UNSURE, for this reason."""
        rows = (self._new_row(x, math.nan, Status.UNSURE) for x in self.graph.inputs)
        return Report(tuple(rows), (reason.strip(),))

    # Evidence

    def _edges(self, status: Status) -> list[int]:
        """Return the edges whose check of the local gradient had this status."""
        return [edge for edge, check in self.checks.items() if check.status is status]

    def _curve(self, x: Value) -> Curve:
        """Return the output as a function of the one input x."""
        start = x.data

        def value(place: float) -> float:
            try:
                x.data = place
                return self.function.call().data
            finally:
                x.data = start

        def claim(place: float) -> float:
            with self.function.moved({x: place - start}):
                return self.function.record().gradients().get(x, 0.0)

        reach = max(abs(start), 1.0) / 2
        return Curve(value, claim, start, self.graph.output, self.graph.noise, reach)

    def _is_repeatable(self, calls: int) -> bool:
        """Whether this many more calls all give the output of the first."""
        return all(self.function.call().data == self.graph.output for _ in range(calls))

    def _is_at_branch(self, x: Value, curve: Curve) -> bool:
        """Whether a tiny move of x changes the graph's ops or constants, or fails on both sides."""
        if x not in self._suspects:
            return False
        step = NEAREST_BRANCH * (abs(x.data) or 1.0)
        steps = [h for h in (step, -step) if not math.isnan(curve.rise(h))]
        changes = (leaks.compare(self.function, self.graph, {x: h}) for h in steps)
        return not steps or any(change is None or change.edges.size for change in changes)

    @functools.cached_property
    def _suspects(self) -> set[Value]:
        """The inputs that may sit at a branch or drop gradient."""
        return leaks.suspect_inputs(self.function, self.graph)

    @functools.cached_property
    def _chained_slopes(self) -> list[float]:
        """Each input's and node's gradient, by the chain rule on each op's finite differences."""
        return list(self.graph.chain_rule(self.slopes).tolist())

    @functools.cached_property
    def _sides_through_kinks(self) -> dict[Value, kinks.Sides]:
        """The left and right slopes for each input that leads to an op at a kink."""
        inputs = [x for x in self.graph.inputs if x in self.behind_kink]
        return dict(kinks.sides_through_kinks(self.graph, self.kinks, inputs)) if inputs else {}

    @functools.cached_property
    def _first_infinite(self) -> str:
        """A sentence on where the graph first has a NaN or an infinity."""
        return messages.describe_first_infinite(self.graph.nodes)
