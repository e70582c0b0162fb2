"""What `record` adds to a forward pass."""

import sys
from pathlib import Path

from harness import best_times, duration, heading, report

import microgrid as mg

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from course_models import MLP, gpt_loss, gpt_weights, mlp_loss


def decay(x):
    """The worst case: a turn and a line for each op."""
    for _ in range(1000):
        x = x * 0.999
    return x


def row(work, forward, model):
    def recorded():
        with mg.record():
            return forward(model)

    assert recorded().data == forward(model).data
    times = best_times({"plain": lambda: forward(model), "recorded": recorded})
    ratio = times["recorded"] / times["plain"]
    measured = f"{duration(times['recorded'])}; without, {duration(times['plain'])} ({ratio:.2g}×)"
    report(work, measured, "within 6×", ratio <= 6)


def main():
    heading("Recording")
    row("`record`: a GPT's loss on one word, op by op", gpt_loss, gpt_weights(mg.Value))
    row("`record`: a 3-4-4-1 network by hand, on 4 samples", mlp_loss, MLP(mg.Value))
    row("`record`: 1,000 turns of one op each", decay, mg.Value(1))


if __name__ == "__main__":
    main()
