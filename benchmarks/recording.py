"""What `record` adds to a forward pass."""

import sys
import time
from pathlib import Path

from harness import best_times, duration, heading, report

import microgrid as mg

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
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


def pytorch_row():
    import torch
    from torch_models import Transformer

    torch.manual_seed(0)
    model, word = Transformer(), torch.randint(27, (1, 8))

    def picture():
        with mg.record():
            logits = model(word[:, :-1])
            loss = torch.nn.functional.cross_entropy(logits[0], word[0, 1:])
        return mg.draw(loss).svg

    start = time.perf_counter()
    picture()  # only the first is timed, since it also reads the source
    seconds = time.perf_counter() - start
    weights = sum(x.numel() for x in model.parameters())
    work = f"PyTorch: a transformer of {weights:,} weights on 7 tokens, from `record` to a picture"
    report(work, duration(seconds), "3 s", seconds <= 3)


def main():
    heading("Recording")
    row("`record`: a GPT's loss on one word, op by op", gpt_loss, gpt_weights(mg.Value))
    row("`record`: a 3-4-4-1 network by hand, on 4 samples", mlp_loss, MLP(mg.Value))
    row("`record`: 1,000 turns of one op each", decay, mg.Value(1))
    pytorch_row()  # last, so that the others run without PyTorch


if __name__ == "__main__":
    main()
