"""A Program's steps, regrouped for speed and sorted into groups that can run together."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from microgrid import ops
from microgrid.compiler.program import Program, Step, Steps, active_nodes
from microgrid.operation import Op
from microgrid.symbolic import symbols

FEWEST_TERMS = 4  # a shorter sum is left as it is

long_sum = Op("long sum", ops.total.value, ops.total.partials)  # which a tape adds up in a loop

_SUMS, _MAXIMA = (ops.add, ops.total), (ops.maximum, ops.largest)
_USUAL_EXPONENTS = {-2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0}  # these need no slow call of pow


class Graph:
    """A Program's steps, rewritten for a tape and sorted into groups that can run as vectors.

    Chains of × and + become dots, which speeds up a hand-written layer or a nested `grad`.

    A node is `active` if a gradient flows through it to one of `sources`, and `varying` if it
    differs from sample to sample. Each of `groups` holds independent nodes of one op, and comes
    after the groups that it depends on. A dot is an `inner_product` of its operands' two halves.
    """

    def __init__(self, program: Program, sources: Collection[int], varying: Iterable[int]) -> None:
        self.constants, self.results, self.size = program.constants, program.results, program.size
        self.steps: dict[int, Step] = {}
        self._levels: dict[int, int] = defaultdict(int)
        self._regroup(program.steps, active_nodes(program.steps, sources, self.results[0]))

        self.uses = Counter([*self.results, *program.checks])
        for node, step in reversed(list(self.steps.items())):
            if node in self.uses:
                self.uses.update(step.operands)
            else:
                del self.steps[node]
        self.active, self.varying = active_nodes(self.steps, sources, self.results[0]), set(varying)
        groups = defaultdict(list)
        for node, (op, operands) in self.steps.items():
            if not self.varying.isdisjoint(operands):
                self.varying.add(node)
            kind = self._levels[node], op, len(operands), node in self.active, node in self.varying
            groups[kind].append(node)
        self.groups = sorted(groups.values(), key=lambda group: self._levels[group[0]])

    def _regroup(self, old: Steps, active: Collection[int]) -> None:
        """Copy the `old` steps, turning each long chain of sums or maxima into a shallow tree."""
        uses = Counter(chain(self.results, *(step.operands for step in old.values())))
        self._factors = {x: xs for x, (op, xs) in old.items() if op is ops.mul and uses[x] == 1}
        # A maximum shares its gradient at ties by the order, so only an inactive one may move.
        links = {x: ops.add for x in old if old[x].op in _SUMS}
        links |= {x: ops.maximum for x in old if old[x].op in _MAXIMA and x not in active}
        inner = {
            x for y in links for x in old[y].operands if uses[x] == 1 and links.get(x) is links[y]
        }
        for node, step in old.items():
            if node in links and node not in inner:
                terms = _terms(node, old, inner)
                step = self._tree(links[node], terms) if len(terms) >= FEWEST_TERMS else step
            self._add(*self._rewritten(*step), node)

    def _rewritten(self, op: Op, operands: Sequence[int]) -> tuple[Op, Sequence[int]]:
        """Return a step as (op, operands) that a tape runs quickly, adding any steps it needs.

        Common powers, dots and logsumexp are rewritten. Other steps are unchanged.
        """
        if op is ops.power and (n := self.constants.get(operands[1])) in _USUAL_EXPONENTS:
            return _power(n), operands[:1]
        if op is ops.dot and len(operands) > 1:
            return ops.add, (self._add(ops.inner_product, operands[:-1]), operands[-1])
        if op is ops.logsumexp and len(operands) > 1:
            top = self._add(symbols.detached, [self._add(*self._tree(ops.maximum, operands))])
            powers = [self._add(ops.exp, [self._add(ops.sub, (x, top))]) for x in operands]
            return ops.add, (top, self._add(ops.log, [self._add(*self._tree(ops.add, powers))]))
        return op, operands

    def _add(self, op: Op, operands: Sequence[int], node: int | None = None) -> int:
        """Add a step, note its depth in the graph, and return its node, which is new by default."""
        if node is None:
            node, self.size = self.size, self.size + 1
        self.steps[node] = Step(op, tuple(operands))
        self._levels[node] = 1 + max(map(self._levels.__getitem__, operands))
        return node

    def _tree(self, op: Op, terms: Sequence[int]) -> Step:
        """Add steps that combine two or more `terms` with `op`, as a balanced tree.

        The top Step is returned for the caller to add.
        """
        terms = self._gathered(terms) if op is ops.add else terms
        while len(terms) > 2:
            half = len(terms) // 2
            joined = [self._add(op, pair) for pair in zip(terms[:half], terms[half:])]
            terms = [*joined, *terms[2 * half :]]
        return Step(op, tuple(terms)) if len(terms) == 2 else self.steps[terms[0]]

    def _gathered(self, terms: Sequence[int]) -> list[int]:
        """Return fewer terms with the same sum: dots for the products, a `long_sum` for the rest.

        Products whose factors lie at the same depths share a dot, since they probably come from
        the same two vectors.
        """
        by_depths, dots, rest = defaultdict(list), [], []
        for x in terms:
            by_depths[tuple(map(self._levels.__getitem__, self._factors.get(x, ())))].append(x)
        for depths, alike in by_depths.items():
            if depths and len(alike) >= FEWEST_TERMS:
                left, right = zip(*sorted(map(self._factors.__getitem__, alike)))
                dots.append(self._add(ops.inner_product, left + right))
            else:
                rest += alike
        return dots + ([self._add(long_sum, sorted(rest))] if len(rest) >= FEWEST_TERMS else rest)


def _terms(node: int, steps: Steps, inner: Collection[int]) -> list[int]:
    """Return the operands of a whole chain, such as a + b + c, from left to right.

    The chain ends at `node`, and its other links are among `inner`.
    """
    terms, waiting = [], [node]
    while waiting:
        if (x := waiting.pop()) == node or x in inner:
            waiting += reversed(steps[x].operands)
        else:
            terms.append(x)
    return terms


@functools.cache
def _power(n: float) -> Op:
    """Return an op for xⁿ with the exponent built in."""
    return Op(f"x^{n}", lambda x: x**n, lambda y, x: ops.power.partials(y, x, n)[:1])
