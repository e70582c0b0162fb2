"""The key: for each exercise, a marker for each of its answers."""

import math

import numpy as np

from checks.marking import backward_of, between, choice, engine, function, number, op


def softmax(scores):
    return np.exp(scores - np.logaddexp.reduce(scores))


def mish(z):
    return z * math.tanh(math.log1p(math.exp(z)))


def x_sin_xy_gradients(x, y):
    return math.sin(x * y) + x * y * math.cos(x * y), x * x * math.cos(x * y)


def random_arrays(*shapes):
    draws = np.random.default_rng(0)
    return [draws.normal(size=shape) for shape in shapes]


KEY = {
    "1.1": {
        "dx": number(
            -1,
            "x reaches f by two paths. Add them.",
            {-2: "that is the path through xy alone. x is also added to f directly."},
        ),
        "dy": number(3, "The local gradient of a product is the other factor."),
    },
    "1.2": {
        "db": number(
            2,
            "Each path overwrites the one before, and the path through c comes last.",
            {5: "that is the true gradient. What does the broken loop give?"},
        )
    },
    "1.3": {
        "size": number(
            1 / 9,
            "One step multiplies w − 2 by some factor. When is that factor −1?",
            {1 / 18: "that size lands on the minimum in one step. How far may it overshoot?"},
            within=0.05,
        )
    },
    "2.1": {
        "dz": number(-6, "The gradient of a is 2(a − 5), and ReLU hands it on where z > 0."),
        "dw": number(-12, "Multiply the gradient of z by x.", {-9: "× gives w the other input."}),
        "dx": number(-9, "Multiply the gradient of z by w.", {-12: "× gives x the other input."}),
        "db": number(-6, "+ hands its gradient on unchanged."),
    },
    "2.2": {"dw": number(0, "What is the slope of ReLU at the new z?")},
    "2.3": {
        "f": number(0.2689, "z is still 1, so f is 1 / (1 + e).", {0.731: "that has the minus."}),
        "dw0": number(0.1966, "Now ∂f/∂z is −f(1 − f), and ∂z/∂w₀ is x₀ = −1."),
    },
    "3.1": {"hypot": op(math.hypot, (3, 4), "Its value is the root of a² + b².")},
    "3.2": {"x": number(0, "Where does 1 + |x| equal its own square?")},
    "3.3": {
        "backprop": number(
            3,
            "To the graph, x.data is the constant 3.",
            {6: "that is the true slope. To the graph, x.data is a constant."},
        ),
        "true": number(6, "The function is x²."),
    },
    "4.1": {
        "updates": number(
            [(1, 1, 1), (1, 1, 0), (1, 0, -1)],
            "z = 0 counts as −1, so the first mistake is at (1, 1). Then start again from (0, 0).",
        )
    },
    "4.2": {"ratio": number(16, "Every update is η times the same numbers, and w starts at 0.")},
    "4.3": {
        "converged": choice(True, {False: "it can. Is the third input x₀x₁? Allow 100 epochs."})
    },
    "5.1": {
        "z": number(0, "σ(1 − σ) is greatest where σ is ½."),
        "slope": number(0.25, "Put σ = ½ into σ(1 − σ).", {0.5: "that is σ itself."}),
    },
    "5.2": {
        "mish": op(mish, (-1.5,), "It is z times the tanh of mg.softplus(z)."),
        "monotonic": choice(False, {True: "look at the sign of its slope near z = −2."}),
    },
    "5.3": {"gamma": number(1, "Compare the slope just below 0, γe⁰, with the one above.")},
    "6.1": {
        "count": number(
            785 * 128 + 129 * 64 + 65 * 10,
            "Each neuron has a weight for each of its inputs, and a bias.",
            {784 * 128 + 128 * 64 + 64 * 10: "those are the weights. Add the biases."},
        )
    },
    "6.2": {"accuracy": between(0.93, 1, "Shuffle X and X_test alike, and give a share of 1.")},
    "6.3": {
        "accuracy": between(
            0.5, 0.93, "Train with a colour for each digit, and test with each digit in the next's."
        )
    },
    "7.1": {
        "cross_entropy": number(
            math.log(10), "Each class has probability 0.1.", {1: "use the natural logarithm."}
        ),
        "hinge": number(9, "Each wrong class adds 1.", {10: "the right class adds nothing."}),
    },
    "7.2": {
        "p_to_q": number(0.5108, "It is Σ p log(p / q).", {0.368: "that is KL(q ‖ p)."}),
        "q_to_p": number(0.3681, "It is Σ q log(q / p).", {0.511: "that is KL(p ‖ q)."}),
    },
    "7.3": {
        "softmax": function(
            softmax,
            [(np.array([2.0, 1, 0]),), (np.array([1002.0, 1001, 1000]),), (np.full(2, -1e3),)],
            "Only differences matter, so shift the scores to make the largest 0.",
        )
    },
    "8.1": {
        "ratio": number(74.83, "Divide the mean of abs(dW2) by that of abs(dW1).", within=0.05)
    },
    "8.2": {"gap": number(0, "Give every weight the same start, in both layers.")},
    "8.3": {
        "delta1": number(
            [0.03209, 0.03673],
            "a¹ changes, and so a² and δ² do too. ReLU's slope is 1 where z¹ > 0.",
        )
    },
    "9.1": {
        "w": number(
            0.44,
            "The gradients are 2 and then 1.6, and the second step uses their sum.",
            {0.64: "that clears the gradient. Without that, the second step uses 2 + 1.6."},
        )
    },
    "9.2": {"lr": between(1.25, 1.46, "A step multiplies w − 3 by 1 − η × the mean of x².")},
    "9.3": {"ratio": between(0.8, 1.4, "Take 112 steps each, and measure on all the digits.")},
    "10.1": {
        "dw": number(
            1.9993,
            "With this loss δ is a − y. Multiply it by x.",
            {1: "that is δ. Multiply it by x."},
        )
    },
    "10.2": {"factor": between(9e3, 12e3, "Scale W in all nine layers, and compare layers[0].")},
    "10.3": {"loss": between(0.1, 1.8, "Pass optimizer=optim.Adam(...) with lr=0.01 to nn.fit.")},
    "11.1": {"successes": between(1, 5, "Use 3 hidden neurons, 500 epochs and the six seeds.")},
    "11.2": {"error": between(0.07, 0.115, "Give the share of X_test that it gets wrong.")},
    "11.3": {"width": between(300, 500, "The error is proportional to 1 / width.")},
    "12.1": {"factor": number(-1.1, "The gradient of y is 2y, so y becomes y − 2ηy.")},
    "12.2": {
        "unchanged": choice(
            "Adam",
            {
                "plain": "its step is ηg, which grows with g.",
                "momentum": "its velocity is a sum of gradients, and grows with them.",
            },
        )
    },
    "12.3": {
        "unchanged": choice(
            "momentum",
            {
                "AdaGrad": "it scales each parameter apart, so the axes matter to it.",
                "Adam": "it scales each parameter apart, so the axes matter to it.",
            },
        )
    },
    "13.1": {
        "gradients": function(
            x_sin_xy_gradients, [(0.7, -1.3), (2, 0.4)], "x has two paths, and y has one."
        )
    },
    "13.2": {
        "pair": number(
            [0.41997, -0.6397], "The function compiled is tanh′. You get its value and its slope."
        )
    },
    "13.3": {"calls": between(8, 20, "Read nfev of the result, with jac=True.")},
    "14.1": {"ds": number([1 / 3, 1 / 3, -2 / 3], "Equal scores give p = ⅓ each. Subtract y.")},
    "14.2": {
        "backward": backward_of(lambda W, x: W @ x, random_arrays((3, 2), 2)),
    },
    "14.3": {"total": number(0, "Each column of ∂L/∂W is p − y times one number. Sum p − y.")},
    "15.1": {"backward": backward_of(lambda x, g: x * g, random_arrays((4, 3), 3))},
    "15.2": {"backward": backward_of(softmax, random_arrays(4))},
    "16.1": {
        "dw": number(
            0.75,
            "h₃ is w³h₀. Add the shares of the three steps.",
            {0.25: "that is one step's share. All three use w."},
        ),
        "dh0": number(0.125, "Each of the three steps multiplies the gradient by w."),
    },
    "16.2": {
        "steps": number(132, "Solve 0.9ⁿ = 10⁻⁶ with logarithms, and round up to a whole step.")
    },
    "17.1": {
        "tangent": number(
            2 - math.cos(5),
            "Now x₁ has tangent 0 and x₂ has 1, so only x₁x₂ and sin x₂ change.",
            {5.5: "that is ∂y/∂x₁. Start with tangent 1 on x₂.", 2.284: "sin x₂ is subtracted."},
        )
    },
    "17.2": {
        "forward": number(3, "Forward mode takes a pass for each input."),
        "reverse": number(500, "Reverse mode takes a pass for each output."),
    },
    "17.3": {
        "multiply": function(
            lambda a, da, b, db: (a * b, da * b + a * db),
            [(2, 0.3, 5, -0.7)],
            "Return the product, and its tangent by the product rule.",
        )
    },
    "18.1": {
        "change": number(
            0, "Compare only the rows of the letters that both texts share. What does M hide?"
        )
    },
    "18.2": {"distinct": number(1, "Near 0, softmax puts everything on the largest score.")},
    "18.3": {
        "count": number(
            4 * 32 * 32 + 2 * 32 * 128 + (28 + 13 + 28) * 32,
            "E, P and U double. The six matrices between them double in both directions.",
        )
    },
    "19.1": {"engine": engine("a.exp()")},
    "19.2": {"engine": engine("a ** 3", "a ** -2")},
    "19.3": {"engine": engine("-a", "a - b", "2 - a")},
    "19.4": {"engine": engine("a.relu()")},
    "20.1": {
        "grad": number(
            12,
            "Each backward pass adds 2w to .grad.",
            {6: "that is one pass. Nothing set .grad back to 0 before the second."},
        )
    },
    "20.2": {
        "grad": number(
            9,
            "Only the last factor passes a gradient back. The rest is a constant.",
            {27: "that is the slope of w³. No gradient flows through detach."},
        )
    },
    "20.3": {
        "count": number(
            4 * 2 + 4 + 3 * 4 + 3,
            "A Linear layer has a weight for each input and output, and a bias for each output.",
            {20: "those are the weights. Add the biases."},
        )
    },
}
