"""The player, its exports and worked solutions. No peer has these, so the targets are absolute."""

import base64
import gzip
import json
import re
import tempfile
from pathlib import Path
from time import perf_counter

from harness import best_times, duration, heading, report, timed

import microgrid as mg
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import narrate
from microgrid.pictures.style import Style
from microgrid.player.data import numbers_json
from microgrid.scene.levels import build_scene


def chain(nodes):
    """Two inputs that every turn uses, which makes for long edges."""
    w, b = mg.variables(w=0.5, b=0.1)
    h = b
    for _ in range((nodes - 2) // 3):
        h = (h * w + b).tanh()
    return h


def network_loss(sizes):
    model = mg.nn.MLP(sizes[0], sizes[1:], activation="tanh", seed=0)
    return mg.nn.cross_entropy(model([mg.Value(i / sizes[0]) for i in range(sizes[0])]), 0)


def seconds(work):
    return best_times({"microgrid": work}, rounds=2, seconds=0)["microgrid"]


def report_player(shape, root):
    walk = mg.steps(root, detail="ops")
    root.backward()
    assert all(grad == node.grad for node, grad in walk[-1].grads.items())
    time = seconds(lambda: mg.steps(root, detail="ops")._repr_html_())
    size = len(walk._repr_html_().encode())
    work = f"The player for {len(walk) // 2} nodes, {shape}"
    measured = f"{duration(time)}, {size / 1000:.0f} kB"
    report(work, measured, "0.3 s, 500 kB", time <= 0.3 and size < 500_000)


def report_new_numbers():
    """What Python does for a slider's move: the graph again, and the text of one step."""

    def work():
        scene = build_scene(chain(29), "ops", worked=True)
        return json.dumps(numbers_json(scene, narrate(Derivation(scene), 3), Style(), told=[40]))

    time = best_times({"microgrid": work})["microgrid"]
    report("New numbers for a player of 29 boxes", duration(time), "16 ms", time <= 0.016)


def report_depth():
    root = mg.examples.gpt()
    start, page = perf_counter(), mg.steps(root)._repr_html_()
    size, time = len(page.encode()), perf_counter() - start
    scenes = json.loads(gzip.decompress(base64.b64decode(re.search('plain">(.*?)<', page)[1])))
    measured = f"{duration(time)}, {size / 1000:.0f} kB, {len(scenes) - 1} boxes that open"
    report("The GPT's player in a notebook", measured)


def main():
    heading("Stepping")
    report_player("a chain", chain(200))
    report_player("a network op by op", network_loss([6, 8, 7, 3]))
    report_new_numbers()
    report_depth()
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("gif", "pdf"):
            path = Path(folder, f"sigmoid.{kind}")
            time = seconds(lambda path=path: mg.steps(mg.examples.sigmoid()).save(path))
            measured = f"{duration(time)}, {path.stat().st_size / 1000:.0f} kB"
            report(f"The sigmoid example as {kind}", measured, "3 s", time <= 3)
        long = chain(120)
        for kind in ("gif", "pdf"):
            time = timed(lambda kind=kind: mg.steps(long).save(Path(folder, f"chain.{kind}")))
            report(f"A chain of {len(mg.steps(long))} steps as {kind}", duration(time))
    for nodes in (200, 2_000):
        root = chain(nodes)
        time = seconds(lambda root=root: mg.explain(root, detail="ops", lr=0.1).latex)
        report(f"A worked solution for {nodes:,} nodes, op by op", duration(time))
    root = chain(100_000)
    time = seconds(lambda: mg.steps(root).html)
    report("The player for 100,000 nodes, folded", duration(time), "0.7 s", time <= 0.7)


if __name__ == "__main__":
    main()
