"""How long pictures take, and how readable they are. Times run from the graph to the SVG."""

import re
import sys
from pathlib import Path

from harness import best_times, duration, heading, report, timed
from micrograd.engine import Value as MicrogradValue
from micrograd.nn import MLP as MicrogradMLP

import microgrid as mg
from microgrid.pictures import picture, render
from microgrid.pictures.style import Style

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import course_models
import shapes
import slide_models

EXAMPLES = ["softmax_classifier", "residual_block", "convolution", "layer_norm", "rnn", "attention"]
LARGE = {
    "A chain": lambda: shapes.chain(49_998),
    "A spring": lambda: shapes.spring(12_499),
    "A fan": lambda: shapes.fan(99_999),
    "A tangle of shared nodes": lambda: shapes.tangle(49_990),
    "A batch loss over two weights": lambda: shapes.regression(19_999),
    "A batch loss of a 2-16-16-1 MLP": lambda: shapes.batch(1_450, (2, 16, 16, 1), "relu", 1e-4),
    "One neuron applied again and again": lambda: shapes.recurrent(49_998),
}


def micrograd_svg(root):
    """micrograd's notebook draws a record for each Value and an oval for each op. So does this."""
    nodes, lines = {root: 0}, []
    for node in (queue := [root]):
        i = nodes[node]
        lines.append(f'v{i} [shape=record label="{{data {node.data:.4f} | grad {node.grad:.4f}}}"]')
        if node._op:
            lines.append(f'op{i} [label="{node._op}"] op{i} -> v{i}')
        for x in node._prev:
            if x not in nodes:
                nodes[x] = len(nodes)
                queue.append(x)
            lines.append(f"v{nodes[x]} -> op{i}")
    return render.render([f"digraph {{ rankdir=LR {' '.join(lines)} }}"], "svg")[0]


def sigmoid_figure():
    f = mg.examples.sigmoid()
    seconds = best_times({"draw": lambda: mg.draw(f).svg})["draw"]
    report("The sigmoid figure as SVG", duration(seconds), "0.15 s", seconds <= 0.15)
    width = shapes.pixels(mg.draw(f).svg)[0]
    report("Its width", f"{width:.0f} px", "1,000 px", width <= 1000)


def network_text():
    model = MicrogradMLP(3, [4, 4, 1])
    for samples in (1, 4):
        ours = shapes.text_height(mg.draw(shapes.batch(samples)).svg)
        loss = sum((model([i, 1.0, -1.0]) - 1) ** 2 for i in range(samples))
        theirs = shapes.text_height(micrograd_svg(loss))
        work = f"Text of a 3-4-4-1 MLP's loss on {samples} sample(s), at 1,920 × 1,080"
        report(work, f"{ours:.1f} px; micrograd {theirs:.1f} px", "14 px", ours >= 14)


def examples():
    for name in EXAMPLES:
        size = 16 * min(1, 848 / shapes.pixels(mg.draw(getattr(mg.examples, name)()).svg)[0])
        report(
            f"Text of `examples.{name}()` in a cell of 848 px",
            f"{size:.1f} px",
            "11 px",
            size >= 11,
        )


def slides():
    drawings = [slide_models.slide(name) for name in slide_models.SLIDES]
    seconds = max(timed(lambda drawing=drawing: drawing.svg) for drawing in drawings)
    size = min(16 * 848 / shapes.pixels(drawing.svg)[0] for drawing in drawings)
    work = f"{len(drawings)} pictures of course models in a cell of 848 px"
    report(f"Smallest text of {work}", f"{size:.1f} px", "11 px", size >= 11)
    report("The slowest of them to lay out", duration(seconds))


def gpts():
    state = course_models.gpt_weights(mg.Value)
    with mg.record():
        op_by_op = course_models.gpt_loss(state)
    for work, loss in {
        "A GPT, op by op under `record`": op_by_op,
        "`examples.gpt()`": mg.examples.gpt(),
    }.items():
        large(work, loss, target=3)
        levels = list(shapes.way_down(mg.draw(loss).scene))
        size = min(shapes.text_height(picture.to_svg(scene, Style())) for scene in levels)
        work = f"Its smallest text, on {len(levels)} levels down to single ops"
        report(work, f"{size:.1f} px", "14 px", size >= 14)


def chain_against_micrograd(turns=50):
    h, w, b = map(MicrogradValue, (0.5, 0.99, 0.1))
    for _ in range(turns):
        h = h * w + b
    root = shapes.chain(turns)
    folded = timed(lambda: mg.draw(root).svg)
    whole = timed(lambda: mg.draw(root, detail="ops").svg)
    try:
        theirs = duration(timed(lambda: micrograd_svg(h)))
    except render.RenderError as error:
        theirs = f"over {re.search(r'[0-9]+ s', str(error))[0]}"
    measured = f"{duration(folded)} folded, {duration(whole)} op by op; micrograd {theirs}"
    report(f"{turns} turns of h = h*w + b", measured)


def large(work, root, target=None):
    svgs = []
    seconds = timed(lambda: svgs.append(mg.draw(root).svg))
    size = shapes.text_height(svgs[0])
    work = f"{work}, {len(mg.topological_order(root)):,} nodes"
    measured = f"{duration(seconds)}; text of {size:.0f} px"
    if target is None:
        report(work, measured)
    else:
        report(work, measured, f"{target} s; 14 px", seconds <= target and size >= 14)


def main():
    heading("Pictures")
    sigmoid_figure()
    network_text()
    examples()
    slides()
    gpts()
    chain_against_micrograd()
    for work, make in LARGE.items():
        large(work, make(), target=3)
    large("A chain", shapes.chain(500_000))


if __name__ == "__main__":
    main()
