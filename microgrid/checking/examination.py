"""One gradient check: weigh the evidence on each input.

The whole function is differenced, each op is checked alone, and the graph is searched for dropped
gradient. Where rounding blinds the first, the other two still decide, by the chain rule.
"""

import functools
import math
from dataclasses import replace

from microgrid.checking.differences import Curve, Estimate, Status, Verdict
from microgrid.checking.leaks import Leak, LeakFinder
from microgrid.checking.replay import replayed_rises
from microgrid.checking.report import Report, Row, describe_call, describe_rule
from microgrid.checking.rules import RuleCheck, check_rules, rounding
from microgrid.checking.subject import Subject
from microgrid.core.recording import dependents
from microgrid.engine import Value, topological_order


class Examination:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.base = subject.call()
        self.output = self.base.root.data
        self.grads = self.base.gradients()
        self.order = self.base.order
        self.live = dependents(self.order, subject.names)
        self.notes: list[str] = []
        self.leaks: dict[Value, Leak] = {}
        self._refuse_stale_nodes()

    def report(self) -> Report:
        if not math.isfinite(self.output):
            return self._given_up(
                f"The function's value is {self.output}. {self._first_infinite()}"
            )
        wrong_ops: tuple[str, ...] = ()
        rows: list[Row] = []
        if self._is_repeatable():
            troubles, wrong_ops = self._check_ops()
            curves = self._curves()
            rows = [self._row(leaf, curves[leaf], troubles.get(leaf, set())) for leaf in curves]
        if not rows or not self._is_repeatable():
            return self._given_up(
                "The function gave different values for the same inputs. Draw random numbers "
                "outside it, or seed them inside it, and let it change nothing that it reads."
            )
        report = Report(tuple(rows), tuple(dict.fromkeys(self.notes)), wrong_ops)
        if report and self.subject.wrt and self.grads.keys().isdisjoint(self.subject.wrt):
            raise ValueError(
                "gradcheck has nothing to check in wrt: the function uses none of those Values. "
                "Are they the parameters of another model?"
            )
        return report

    def _check_ops(self) -> tuple[dict[Value, set[Status]], tuple[str, ...]]:
        """What is amiss on the way from each node to the output, and the names of wrong ops.

        An OK among the troubles is a rule that could be confirmed only at another point.
        """
        troubles: dict[Value, set[Status]] = {}
        examples: dict[object, RuleCheck] = {}
        for x, check in check_rules(self.order, self.live):
            troubles.setdefault(x, set()).add(check.status)
            examples.setdefault((check.status, check.op, check.position), check)
        for node in reversed(self.order):
            for x in node.inputs if node in troubles else ():
                troubles.setdefault(x, set()).update(troubles[node])
        checks = sorted(examples.values(), key=lambda check: check.status is not Status.WRONG)
        self.notes += (describe_rule(check) for check in checks if check.status is not Status.OK)
        wrong = [check.op.name for check in checks if check.status is Status.WRONG]
        return troubles, tuple(dict.fromkeys(wrong))

    def _curves(self) -> dict[Value, Curve]:
        """The output as a function of each input, with the first steps taken all at once."""
        nodes = [node for node in self.base.made if node in self.live]
        noise = self._noise(nodes)
        curves = {leaf: self._curve(leaf, noise) for leaf in self.subject.names}
        steps = {leaf: curves[leaf].first_step(self.grads.get(leaf, 0.0)) for leaf in curves}
        for leaf, rises in replayed_rises(self.subject, nodes, steps, noise).items():
            curves[leaf].rises.update(zip((steps[leaf], -steps[leaf]), rises))
        return curves

    def _curve(self, leaf: Value, noise: float) -> Curve:
        def value(x: float) -> float:
            with self.subject.moved({leaf: x}) as moved:
                return moved.root.data

        def claim(x: float) -> float:
            with self.subject.moved({leaf: x}) as moved:
                return moved.gradients().get(leaf, 0.0)

        return Curve(value, claim, leaf.data, self.output, noise, max(abs(leaf.data), 1.0) / 2)

    def _verdict(self, leaf: Value, curve: Curve, troubles: set[Status]) -> Verdict:
        """What differences say. The search for a better step is spared where it cannot matter."""
        analytic = self.grads.get(leaf, 0.0)
        if analytic == 0 and curve.is_flat():  # as behind a dead ReLU
            return Verdict(Status.OK, Estimate(0.0))
        glance = curve.glance(analytic)
        disagrees = glance.status is Status.UNSURE and not math.isnan(glance.estimate.slope)
        if disagrees and (Status.WRONG in troubles or self._leak(leaf).amount):
            return glance
        return curve.judge(analytic)

    def _row(self, leaf: Value, curve: Curve, troubles: set[Status]) -> Row:
        analytic, verdict = self.grads.get(leaf, 0.0), self._verdict(leaf, curve, troubles)
        name, numeric = self.subject.names[leaf], verdict.estimate.slope
        row = Row(name, leaf.data, analytic, numeric, verdict.status, sides=verdict.sides)

        if Status.WRONG in troubles:
            remark = "a wrong op is hidden here" if verdict.status is Status.OK else ""
            return replace(row, status=Status.WRONG, remark=remark)
        if math.isnan(analytic) or (math.isinf(analytic) and verdict.status is not Status.KINK):
            self.notes.append(f"A gradient is {analytic}. {self._first_infinite()}".strip())
            return replace(row, status=Status.WRONG)
        if verdict.status is Status.OK and analytic != 0:
            return row
        return self._second_opinion(row, leaf, troubles)

    def _second_opinion(self, row: Row, leaf: Value, troubles: set[Status]) -> Row:
        """Decide a row that differences of the whole function did not confirm."""
        leak = self._leak(leaf)
        if leak.amount:
            node, place = leak.node, "The result"
            if node is not None and node.op:
                place = f"A constant in {describe_call(node.op, node.operand_data)}"
            self.notes.append(
                f"{place} changes with {row.name} but is not joined to it in the graph, which "
                f"drops {leak.amount:.3g} of its gradient. Look for .data, .item() or .detach()."
            )
            return replace(row, status=Status.WRONG)
        if Status.UNSURE in troubles:
            return replace(row, status=Status.UNSURE)
        if row.status in (Status.OK, Status.KINK):
            return row
        if Status.KINK in troubles:  # conventions at kinks need not add up: relu(x) − relu(−x)
            return replace(row, status=Status.KINK)
        if not leak.comparable:
            self.notes.append(
                f"The function takes another branch, or fails, as soon as {row.name} moves either "
                "way. If it is meant to stay fixed, as a class label is, leave it out of inputs."
            )
            return row
        if row.status is Status.UNSURE or Status.OK in troubles:
            self.notes.append(
                "Op by op: differences of the whole function are too coarse here, but each op's "
                "rule is right and no gradient is dropped."
            )
            rough = math.isclose(row.numeric, row.analytic, rel_tol=0.1)
            return replace(
                row, numeric=row.numeric if rough else math.nan, status=Status.OK, remark="op by op"
            )
        return row

    def _leak(self, leaf: Value) -> Leak:
        if leaf not in self.leaks:
            self.leaks[leaf] = self._leak_finder.find(leaf)
        return self.leaks[leaf]

    @functools.cached_property
    def _leak_finder(self) -> LeakFinder:
        return LeakFinder(self.subject, self.base, self.grads)

    def _noise(self, nodes: list[Value]) -> float:
        """The rounding error in the output: that of each op, times the op's gradient."""
        shifts = [rounding(self.output, (), ())]
        for node in nodes:
            own = rounding(node.output, node.operand_data, node.partials)
            shifts.append(self.grads[node] * own)
        return math.hypot(*filter(math.isfinite, shifts))  # independent errors add in squares

    def _is_repeatable(self) -> bool:
        return all(self.subject.call().root.data == self.output for _ in range(2))

    def _first_infinite(self) -> str:
        for node in self.base.made:
            if node.op and not all(map(math.isfinite, (node.output, *node.local_grads))):
                what = "local gradient" if math.isfinite(node.output) else "value"
                call = describe_call(node.op, node.operand_data)
                return f"The first number that is not finite is the {what} of {call}."
        return ""

    def _given_up(self, reason: str) -> Report:
        names = self.subject.names
        rows = (Row(name, x.data, self.grads.get(x, 0.0)) for x, name in names.items())
        return Report(tuple(rows), (reason.strip(),))

    def _refuse_stale_nodes(self) -> None:
        """A node made before the call would not follow its inputs when they move."""
        if any(node.op and node.serial < self.base.since for node in self.order):
            for node in topological_order(self.base.root):
                stale = node.inputs if node.serial < self.base.since else ()
                for name in filter(None, map(self.subject.names.get, stale)):
                    raise ValueError(
                        f"the function uses a Value that was computed from {name} before the "
                        "call, so it cannot follow when that moves: compute it inside the function"
                    )
