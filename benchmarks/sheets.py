"""An exam for a large class, from Python and from the command line."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import duration, heading, report, timed

import microgrid as mg

VARIANTS, SECONDS = 200, 30
NEURON = "f = 1 / (1 + e^-(w0 x0 + w1 x1 + w2))"
MAX_GATE = "f = 2(xy + max(z, w))"
BAYDIN = "y = ln(x1) + x1 x2 - sin(x2)"


def shaped(**shapes):
    return {name: np.full(shape, ...) for name, shape in shapes.items()}


def with_vectors():
    return [
        mg.problem("L = -log(softmax(Wx + b)[y])", **shaped(W=(3, 2), x=2, b=3), lr=0.1),
        mg.problem("h = relu(Ux + b); L = ‖Vh - y‖²", **shaped(U=(3, 2), V=(2, 3), x=2, b=3, y=2)),
        mg.problem(
            "a = tanh(Wh + x); b = tanh(Wa + x); L = v·b", **shaped(W=(2, 2), h=2, x=2, v=2)
        ),
    ]


def from_python(problems):
    return lambda folder: mg.sheet(problems, variants=VARIANTS, seed=0).save(folder)


def from_the_command_line(folder):
    line = f"microgrid sheet '{NEURON}' --and '{MAX_GATE}' --and '{BAYDIN}' --variants {VARIANTS}"
    command = [sys.executable, "-m", *shlex.split(line), "--seed", "0", "-o", folder]
    subprocess.run(command, check=True, capture_output=True)


def row(work, save):
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: save(folder))
        assert len(list(Path(folder).glob("key-*.tex"))) == VARIANTS
    report(work, duration(seconds), f"{SECONDS} s", seconds < SECONDS)


def main():
    heading("Sheets")
    row(
        "A sigmoid neuron, a max gate and Baydin's example", from_python([NEURON, MAX_GATE, BAYDIN])
    )
    row("The same by `microgrid sheet`, start-up included", from_the_command_line)
    row("A softmax classifier, a two-layer network and an RNN", from_python(with_vectors()))


if __name__ == "__main__":
    main()
