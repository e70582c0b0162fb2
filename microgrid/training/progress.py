"""The progress bar. A thread draws it, so it shows while the run compiles too."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from microgrid.training.run import Run

WAIT, REFRESH = 1.0, 0.1  # seconds
FORMAT = "{l_bar}{bar}| epoch {n:g}/{total} [{elapsed}<{remaining}{postfix}]"


@contextlib.contextmanager
def progress_bar(run: Run, share_of_epoch: Callable[[], float]) -> Iterator[None]:
    """Show a progress bar while this block runs.

    With `progress=None` the bar appears after a second, and only in a terminal or a notebook.
    """
    in_notebook = "ipykernel" in sys.modules
    is_shown = (in_notebook or sys.stderr.isatty()) if run.progress is None else run.progress
    if not is_shown:
        yield
        return
    stream = sys.stdout if in_notebook else sys.stderr  # Jupyter paints stderr red
    history, ended = run.history, threading.Event()

    def draw() -> None:
        if not run.progress and ended.wait(WAIT):
            return
        from tqdm import tqdm

        with tqdm(total=run.epochs, file=stream, bar_format=FORMAT) as bar:
            is_last = False
            while not is_last:
                is_last = ended.wait(REFRESH)
                bar.n = min(round(history.epochs + share_of_epoch(), 2), run.epochs)
                bar.set_postfix_str(", ".join(history.latest()) if history.steps else "preparing")

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
