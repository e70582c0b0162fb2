"""The server's answers come from a process of their own: a thread cannot be stopped."""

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
    def __init__(self, seconds: float) -> None:
        self._seconds, self._turn = seconds, threading.Lock()
        self._start()

    def answer(self, request: str) -> str:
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
    """This process is already apart and timed, so Graphviz need not start another for each edit."""
    with contextlib.suppress(ImportError):
        from pygraphviz import AGraph

        def renderer(sources: Sequence[str], kind: str, engine: str) -> list[bytes]:
            return [AGraph(string=source).draw(format=kind, prog=engine) for source in sources]

        render.use(renderer)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Graphviz remarks on every cell's size there
    answer(json.dumps(page.gallery()[0]))
    gc.freeze()
