"""The process that computes the server's answers. Unlike a thread, it can be stopped when slow."""

import contextlib
import gc
import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence

from microgrid.pictures import render
from microgrid.playground import answer, page


class Worker:
    """A child process that answers one request at a time, within a time limit."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._turn = seconds, threading.Lock()
        self._start()

    def answer(self, request: str) -> str:
        """Return the answer to a request. On a timeout, restart the process and return an error."""
        with self._turn:
            self._started.wait()  # the imports are no part of a request's time
            try:
                return self._pool.apply_async(answer, [request]).get(self._seconds)
            except multiprocessing.TimeoutError:
                self.stop()
                self._start()
        message = f"This took over {self._seconds:g} seconds. Try a smaller formula, or Python."
        return json.dumps({"error": {"message": message}})

    def stop(self) -> None:
        self._pool.terminate()

    def _start(self) -> None:
        ignore_ctrl_c = (signal.SIGINT, signal.SIG_IGN)
        self._pool = multiprocessing.get_context("spawn").Pool(1, signal.signal, ignore_ctrl_c)
        self._started = self._pool.apply_async(_warm_up)


def _warm_up() -> None:
    """Prepare the child process, and answer one example so that the first request is quick.

    Graphviz is called directly here. This process is already isolated and timed, so there is no
    need to start another for each drawing.
    """
    with contextlib.suppress(ImportError):
        from pygraphviz import AGraph

        def renderer(sources: Sequence[str], kind: str) -> list[bytes]:
            return [AGraph(string=source).draw(format=kind, prog="dot") for source in sources]

        render.use(renderer)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Graphviz remarks on every cell's size there
    answer(json.dumps(page.gallery()[0]))
    gc.freeze()
