"""One expression, under each set of rules and in each dialect."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reader import Formula, read_number

from microgrid import ops
from microgrid.compiler.terms import Builder
from microgrid.symbolic.latex import LatexWriter, MarkdownWriter
from microgrid.symbolic.python import PythonWriter
from microgrid.symbolic.term import Term, following, written
from microgrid.symbolic.text import format_number, rounded
from microgrid.symbolic.tidy import Tidy
from microgrid.symbolic.writer import Piece, Writer

POINT = {"x": 1.25, "y": -0.75}
leaves = st.sampled_from([*POINT, 0.0, 1.0, -1.0, 2.0, -0.3, 1e-5])


def branches(trees):
    return (
        st.tuples(st.sampled_from([ops.add, ops.sub, ops.mul, ops.div]), trees, trees)
        | st.tuples(st.sampled_from([ops.neg, ops.sin]), trees)
        | st.tuples(st.just(ops.power), trees, st.sampled_from([0.0, 1.0, 2.0, -1.0]))
    )


def worked_out(tree, variables, apply=lambda op, *operands: op(*operands)):
    if isinstance(tree, tuple):
        return apply(tree[0], *(worked_out(x, variables, apply) for x in tree[1:]))
    return variables.get(tree, tree)


def is_defined(tree):
    try:
        return math.isfinite(worked_out(tree, POINT))
    except ArithmeticError:
        return False


trees = branches(st.recursive(leaves, branches, max_leaves=4)).filter(is_defined)
NAMED = {name: Term(number, name) for name, number in POINT.items()}


def as_it_stands(op, *operands):
    return written(op, *(x if isinstance(x, Term) else Term(x) for x in operands))


def read_back(term):
    symbols = {name: read_number(str(number), 17) for name, number in POINT.items()}
    return float(Formula(Writer(17).maths(term), symbols, 17).reading.printed)


@given(trees)
def test_text_reads_back_to_the_same_number(tree):
    term = worked_out(tree, NAMED, as_it_stands)
    assert read_back(term) == pytest.approx(worked_out(tree, POINT), rel=1e-4, abs=1e-9)


@given(trees)
def test_the_tidy_rules_keep_the_number(tree):
    with following(Tidy()):
        term = worked_out((ops.add, tree, "x"), NAMED)
    expected = worked_out(tree, POINT) + POINT["x"]
    assert read_back(term) == pytest.approx(expected, rel=1e-4, abs=1e-9)


@given(trees)
def test_the_exact_rules_and_pythons_brackets_keep_every_bit(tree):
    builder, writer = Builder(), PythonWriter({"sin": ops.sin})
    unknowns = {name: builder.unknown() for name in POINT}
    writer.known = {term: Piece(name) for name, term in unknowns.items()}
    with following(builder):
        code = writer.maths(worked_out((ops.mul, tree, "x"), unknowns))
    assert eval(code, {"sin": math.sin, **POINT}) == worked_out(tree, POINT) * POINT["x"]


@given(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-2e6, 2e6), st.integers(1, 17))
def test_rounded_is_the_number_that_is_printed(number, digits):
    assert rounded(number, digits) == float(format_number(number, digits).replace("−", "-"))


def test_only_a_reader_is_spared_zero_times_x():
    with following(Tidy()):
        assert Writer().maths(0 * NAMED["x"]) == "0"
    with following(builder := Builder()):
        assert (0 * builder.unknown()).op is ops.mul


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        (Writer(), "(w₁ − 1)²/√(2·w₁)"),
        (LatexWriter(), r"$\frac{{(w_{1} - 1)}^{2}}{\sqrt{2 \cdot w_{1}}}$"),
        (MarkdownWriter(), r"$\frac{{(w _ {1} - 1)}^{2}}{\sqrt{2 \cdot w _ {1}}}$"),
    ],
)
def test_dialects(writer, expected):
    w = Term(3.0, "w₁")
    with following(Tidy()):
        assert writer.maths((w - 1) ** 2 / ops.sqrt(w * 2)) == expected


def test_a_terms_number_may_be_an_array():
    z = Term(np.array([0.0, math.log(3)]), "z")
    with following(Tidy()):
        (slope,) = ops.sigmoid.partials(ops.sigmoid(z), z)
    assert Writer().maths(slope) == "σ(z) ⊙ (1 − σ(z))"
    assert slope.number == pytest.approx([1 / 4, 3 / 16])
