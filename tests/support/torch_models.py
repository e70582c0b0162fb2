"""Small PyTorch programs of the kinds that courses use.

Each returns a function for its loss, and its leaves by the names that a picture should give them.
"""

import math

import torch
from torch import nn
from torch.nn import functional as F

MODELS = {}


def model(build):
    def seeded():
        torch.manual_seed(0)
        return build()

    MODELS[build.__name__] = seeded
    return seeded


def leaves(**modules):
    return {
        f"{owner}.{name}": x for owner, m in modules.items() for name, x in m.named_parameters()
    }


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.drop, self.fc2 = nn.Linear(3, 4), nn.Dropout(0.25), nn.Linear(4, 2)

    def forward(self, x):
        h = F.relu(self.fc1(x))
        h = self.drop(h)
        return self.fc2(h)


@model
def mlp():
    net, x, y = MLP(), torch.randn(2, 3), torch.tensor([0, 1])

    def run():
        logits = net(x)
        loss = F.cross_entropy(logits, y)
        return loss

    return run, dict(net.named_parameters())


@model
def neuron():
    w, b = torch.tensor(0.1, requires_grad=True), torch.tensor(-1.0, requires_grad=True)
    x = torch.tensor(3.0)

    def run():
        z = w * x + b
        a = torch.sigmoid(z)
        loss = (1 - a) ** 2
        return loss

    return run, {"w": w, "b": b}


@model
def sequential():
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1), nn.Sigmoid())
    x, y = torch.randn(4, 2), torch.tensor([[0.0], [1], [1], [0]])

    def run():
        p = net(x)
        loss = nn.BCELoss()(p, y)
        return loss

    return run, {f"net[{name[0]}]{name[1:]}": x for name, x in net.named_parameters()}


@model
def convolution():
    conv, bn, fc = nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Linear(8, 3)
    x, y = torch.randn(2, 1, 4, 4), torch.tensor([0, 2])

    def run():
        maps = conv(x)
        h = F.relu(bn(maps), inplace=True)
        pooled = F.max_pool2d(h, 2)
        logp = F.log_softmax(fc(pooled.flatten(1)), dim=1)
        loss = F.nll_loss(logp, y)
        return loss

    return run, leaves(conv=conv, bn=bn, fc=fc)


@model
def embedding():
    emb, norm, fc = nn.Embedding(6, 3), nn.LayerNorm(3), nn.Linear(3, 1)
    ids, y = torch.tensor([[1, 4, 1], [0, 2, 5]]), torch.tensor([1.0, 0.0])

    def run():
        e = emb(ids)
        h = norm(e)
        score = fc(h.mean(dim=1)).squeeze(-1)
        loss = F.binary_cross_entropy_with_logits(score, y)
        return loss

    return run, leaves(emb=emb, norm=norm, fc=fc)


def recurrent(kind, **options):
    rnn, fc = kind(2, 3, batch_first=True, **options), nn.Linear(3, 1)
    x, y = torch.randn(2, 3, 2), torch.randn(2, 1)

    def run():
        out, _ = rnn(x)
        pred = fc(out[:, -1])
        loss = F.mse_loss(pred, y)
        return loss

    return run, leaves(rnn=rnn, fc=fc)


@model
def rnn():
    return recurrent(nn.RNN)


@model
def gru():
    return recurrent(nn.GRU)


@model
def lstm():
    return recurrent(nn.LSTM)


@model
def lstm_cell():
    cell, xs = nn.LSTMCell(2, 3), torch.randn(3, 1, 2)

    def run():
        h, c = torch.zeros(1, 3), torch.zeros(1, 3)
        for t in range(3):
            h, c = cell(xs[t], (h, c))
        loss = h.pow(2).sum()
        return loss

    return run, leaves(cell=cell)


@model
def attention():
    q, k, v = (nn.Linear(4, 4, bias=False) for _ in range(3))
    x, future = torch.randn(1, 3, 4), torch.ones(3, 3).triu(1).bool()

    def run():
        Q, K, V = q(x), k(x), v(x)
        scores = Q @ K.transpose(-2, -1) / math.sqrt(4)
        masked = scores.masked_fill(future, -math.inf)
        weights = masked.softmax(-1)
        out = weights @ V
        loss = (out**2).mean()
        return loss

    return run, leaves(q=q, k=k, v=v)


@model
def multi_head():
    attn, x = nn.MultiheadAttention(4, 2, batch_first=True), torch.randn(1, 3, 4)

    def run():
        out, _ = attn(x, x, x)
        loss = (out**2).mean()
        return loss

    return run, {
        x.removeprefix("attn.") if "proj" in x else x: p for x, p in leaves(attn=attn).items()
    }


class Transformer(nn.Module):
    """One layer. By default it has 5,091 weights."""

    def __init__(self, width=16, hidden=88, letters=27):
        super().__init__()
        self.tokens, self.places = nn.Embedding(letters, width), nn.Embedding(8, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, hidden, batch_first=True)
        self.head = nn.Linear(width, letters)

    def forward(self, ids):
        length = ids.shape[1]
        x = self.tokens(ids) + self.places(torch.arange(length))
        h = self.layer(x, nn.Transformer.generate_square_subsequent_mask(length))
        return self.head(h)


@model
def transformer():
    net, word = Transformer(4, 6, 5), torch.tensor([[0, 3, 1, 4]])

    def run():
        logits = net(word[:, :-1])
        loss = F.cross_entropy(logits[0], word[0, 1:])
        return loss

    return run, {
        ".".join(x.split(".")[-2:]).replace("self_attn.", ""): p for x, p in net.named_parameters()
    }
