"""Models as a course writes them, op by op. Each takes the class of its Values."""

# ruff: noqa: RET504, RUF007  (a course names its results)

import random

WIDTH, HEADS, TOKENS, POSITIONS = 16, 4, 27, 16
BOUNDARY = 26  # the token before and after a word


def gpt_weights(Value, seed=0):
    """4,192 weights: one layer, 16 wide, with 4 heads."""
    draws = random.Random(seed)
    shapes = {
        "wte": (TOKENS, WIDTH),
        "wpe": (POSITIONS, WIDTH),
        "wq": (WIDTH, WIDTH),
        "wk": (WIDTH, WIDTH),
        "wv": (WIDTH, WIDTH),
        "wo": (WIDTH, WIDTH),
        "up": (4 * WIDTH, WIDTH),
        "down": (WIDTH, 4 * WIDTH),
        "unembed": (TOKENS, WIDTH),
    }
    return {
        name: [[Value(draws.gauss(0, 0.2)) for _ in range(columns)] for _ in range(rows)]
        for name, (rows, columns) in shapes.items()
    }


def linear(W, x):
    return [sum(w * xi for w, xi in zip(row, x)) for row in W]


def softmax(scores):
    top = max(score.data for score in scores)
    exps = [(score - top).exp() for score in scores]
    total = sum(exps)
    return [e / total for e in exps]


def rmsnorm(x):
    mean_square = sum(xi * xi for xi in x) / len(x)
    scale = (mean_square + 1e-5) ** -0.5
    return [xi * scale for xi in x]


def attend(q, keys, values):
    scores = [sum(a * b for a, b in zip(q, k)) / len(q) ** 0.5 for k in keys]
    weights = softmax(scores)
    return [sum(w * v[j] for w, v in zip(weights, values)) for j in range(len(q))]


def gpt(state, token, position, keys, values):
    """The logits for the next token. `keys` and `values` hold those of the earlier positions."""
    x = [t + p for t, p in zip(state["wte"][token], state["wpe"][position])]
    normed = rmsnorm(x)
    q = linear(state["wq"], normed)
    keys.append(linear(state["wk"], normed))
    values.append(linear(state["wv"], normed))
    heads = []
    size = WIDTH // HEADS
    for h in range(HEADS):
        part = slice(h * size, (h + 1) * size)
        head = attend(q[part], [k[part] for k in keys], [v[part] for v in values])
        heads.extend(head)
    attended = linear(state["wo"], heads)
    x = [a + b for a, b in zip(x, attended)]
    hidden = linear(state["up"], rmsnorm(x))
    hidden = [unit.relu() for unit in hidden]
    change = linear(state["down"], hidden)
    x = [a + b for a, b in zip(x, change)]
    logits = linear(state["unembed"], x)
    return logits


def gpt_loss(state, word="natalie"):
    tokens = [BOUNDARY, *(ord(letter) - ord("a") for letter in word), BOUNDARY]
    keys, values, losses = [], [], []
    for t in range(len(word)):
        logits = gpt(state, tokens[t], t, keys, values)
        p = softmax(logits)
        losses.append(-p[tokens[t + 1]].log())
    loss = sum(losses) / len(losses)
    return loss


class Neuron:
    def __init__(self, Value, nin, draws):
        self.w = [Value(draws.uniform(-1, 1)) for _ in range(nin)]
        self.b = Value(draws.uniform(-1, 1))

    def __call__(self, x):
        z = sum((wi * xi for wi, xi in zip(self.w, x)), self.b)
        a = z.tanh()
        return a


class Layer:
    def __init__(self, Value, nin, nout, draws):
        self.neurons = [Neuron(Value, nin, draws) for _ in range(nout)]

    def __call__(self, x):
        return [neuron(x) for neuron in self.neurons]


class MLP:
    def __init__(self, Value, sizes=(3, 4, 4, 1), seed=0):
        draws = random.Random(seed)
        self.layers = [Layer(Value, nin, nout, draws) for nin, nout in zip(sizes, sizes[1:])]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x[0]


XS = [[1.5, -2.0, 0.5], [-1.0, 0.5, 2.0], [0.5, 1.0, -1.5], [2.0, 1.0, 1.0]]
YS = [1.0, -1.0, -1.0, 1.0]


def mlp_loss(model, xs=XS, ys=YS):
    predictions = [model(x) for x in xs]
    loss = sum((prediction - y) ** 2 for prediction, y in zip(predictions, ys))
    return loss
