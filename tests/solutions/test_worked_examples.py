"""Published examples of backpropagation, with their numbers worked to full precision by mpmath."""

import pytest

import microgrid as mg

# The formula, its value, and each variable's value and gradient.
EXAMPLES = {
    # Stanford CS231n course notes, backpropagation
    "cs231n_sum_times": (
        "q=x+y; q*z",
        -12.0,
        {"x": (-2.0, -4.0), "y": (5.0, -4.0), "z": (-4.0, 3.0)},
    ),
    # Stanford CS231n course notes, backpropagation
    "cs231n_sigmoid_circuit": (
        "p0=w0*x0; p1=w1*x1; s=p0+p1; z=s+w2; n=-z; e=exp(n); d=1+e; 1/d",
        0.7310585786300049,
        {
            "w0": (2.0, -0.19661193324148185),
            "x0": (-1.0, 0.3932238664829637),
            "w1": (-3.0, -0.3932238664829637),
            "x1": (-2.0, -0.5898357997244456),
            "w2": (-3.0, 0.19661193324148185),
        },
    ),
    # Stanford CS231n course notes, backpropagation
    "cs231n_max_gate": (
        "(x*y+max(z,w))*2",
        -20.0,
        {"x": (3.0, -8.0), "y": (-4.0, 6.0), "z": (2.0, 2.0), "w": (-1.0, 0.0)},
    ),
    # C. Olah, Calculus on Computational Graphs
    "olah_shared_input": (
        "c=a+b; d=b+1; c*d",
        6.0,
        {"a": (2.0, 2.0), "b": (1.0, 5.0)},
    ),
    # M. Mazur, A Step by Step Backpropagation Example
    "mazur_2_2_2": (
        "h1=sigmoid(w1*i1+w2*i2+b1); h2=sigmoid(w3*i1+w4*i2+b1); "
        "z1=w5*h1+w6*h2+b2; o1=sigmoid(z1); o2=sigmoid(w7*h1+w8*h2+b2); "
        "0.5*(0.01-o1)**2+0.5*(0.99-o2)**2",
        0.29837110876000267,
        {
            "i1": (0.05, 0.0038042668797273406),
            "i2": (0.1, 0.004740547349462548),
            "w1": (0.15, 0.0004385677344743468),
            "w2": (0.2, 0.0008771354689486936),
            "w3": (0.25, 0.0004977127352608601),
            "w4": (0.3, 0.0009954254705217202),
            "w5": (0.4, 0.08216704056423078),
            "w6": (0.45, 0.08266762784753326),
            "w7": (0.5, -0.02260254047747506),
            "w8": (0.55, -0.02274024221597821),
            "b1": (0.35, 0.018725609394704138),
            "b2": (0.6, 0.10040032511200075),
        },
    ),
    # A. Karpathy, micrograd lecture
    "karpathy_tanh_neuron": (
        "n=x1*w1+x2*w2+b; tanh(n)",
        0.7071067811865476,
        {
            "x1": (2.0, -1.4999999999999998),
            "x2": (0.0, 0.4999999999999999),
            "w1": (-3.0, 0.9999999999999998),
            "w2": (1.0, 0.0),
            "b": (6.881373587019543, 0.4999999999999999),
        },
    ),
}

each_example = pytest.mark.parametrize(("text", "value", "table"), EXAMPLES.values(), ids=EXAMPLES)


@each_example
def test_value_and_gradients(text, value, table):
    leaves = {name: mg.Value(at) for name, (at, _) in table.items()}
    root = mg.parse(text)(**leaves)
    root.backward()
    assert root.data == pytest.approx(value, rel=1e-12, abs=0)
    for name, (_, gradient) in table.items():
        assert leaves[name].grad == pytest.approx(gradient, rel=1e-12, abs=0)


@each_example
def test_finite_differences_find_the_same_gradients(text, value, table):
    report = mg.gradcheck(mg.parse(text), {name: at for name, (at, _) in table.items()})
    expected = {name: gradient for name, (_, gradient) in table.items()}
    assert {row.name: row.numeric for row in report.rows} == pytest.approx(expected, rel=1e-6)
