"""Graphs of the shapes that make pictures hard, and a way to read a picture back."""

import random
from xml.etree import ElementTree

import microgrid as mg


def scene_of(root, detail="auto"):
    return mg.draw(root, detail=detail).scene


def chain(turns):
    h, w, b = mg.variables(h=0.5, w=0.99, b=0.1)
    for _ in range(turns):
        h = h * w + b
    return h


def spring(turns):
    x, v, k, c = mg.variables(x=1, v=0, k=2, c=0.1)
    for _ in range(turns):
        v = v + (-k * x - c * v) * 0.01
        x = x + v * 0.01
    return x * x


def fan(terms):
    return mg.sum(mg.Value(i / terms) for i in range(terms))


def regression(samples):
    w, b = mg.variables(w=0.5, b=0.1)
    return sum((w * i + b - 2 * i) ** 2 for i in range(samples)) / samples


def tree(leaves):
    level = [mg.Value(1 + i / leaves) for i in range(leaves)]
    while len(level) > 1:
        level = [(a + b).sqrt() for a, b in zip(level[::2], level[1::2])]
    return level[0]


def tangle(turns):
    pick = random.Random(0)
    nodes = [mg.Value(pick.random()) for _ in range(20)]
    for _ in range(turns):
        nodes.append((nodes[-1] + pick.choice(nodes)).sin())
    return nodes[-1]


def recurrent(turns):
    w, u, b, h = mg.variables(w=0.9, u=0.5, b=0, h=0)
    for i in range(turns):
        h = mg.dot([w, u], [h, i % 3 - 1], b).tanh()
    return h


def batch(samples, sizes=(3, 4, 4, 1), activation="tanh", penalty=0.0):
    pick = random.Random(0)
    model = mg.nn.MLP(sizes[0], sizes[1:], activation=activation, seed=0)
    rows = [[pick.gauss(0, 1) for _ in range(sizes[0])] for _ in range(samples)]
    loss = sum((model(x) - 1) ** 2 for x in rows)
    return loss + penalty * sum(p * p for p in model.parameters()) if penalty else loss


def texts(svg):
    """Each piece of text in an SVG, by its id."""
    return {text.get("id"): text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}


def number(text):
    return float(text.replace("−", "-").replace("∞", "inf"))


def pixels(svg):
    """The natural width and height."""
    root = ElementTree.fromstring(svg)
    return tuple(float(root.get(side).removesuffix("pt")) * 4 / 3 for side in ("width", "height"))


def text_height(svg, screen=(1920, 1080)):
    """The size of the text in pixels, once the picture is scaled to fit the screen."""
    root = ElementTree.fromstring(svg)
    smallest = min(float(part.get("font-size")) for part in root.iter() if part.get("font-size"))
    return smallest * 4 / 3 * min(room / side for room, side in zip(screen, pixels(svg)))


def way_down(scene):
    """The scenes on the way into the largest box of each, until no box opens."""
    yield scene
    if closed := [box for box in scene.boxes if box.inside]:
        yield from way_down(max(closed, key=lambda box: len(box.members)).inside())
