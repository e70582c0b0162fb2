"""DOT to bytes.

Graphviz runs in a child process: there it can be interrupted and timed out, cannot crash the
caller, and has its complaints heard.
"""

import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from pathlib import Path

from microgrid.pictures import fonts, render_child

SECONDS = 30.0  # for one layout
SECONDS_A_JOB = 2.0
_MOST_CHILDREN = 4

# Graphviz reports a bad label only on stderr and goes on, so any other line there is a failure.
_HARMLESS = ("Fontconfig ", "Warning: graph has ")


class RenderError(RuntimeError):
    """Graphviz is missing, failed or ran out of time."""


def render(jobs: Sequence[tuple[str, str]], engine: str = "dot") -> list[bytes]:
    """Render each (DOT source, format) in one child process. The engine "nop2" keeps positions."""
    seconds = SECONDS + SECONDS_A_JOB * len(jobs)
    command = [sys.executable, "-P", "-W", "ignore", render_child.__file__]
    child = _run(command, pickle.dumps((engine, list(jobs))), seconds)
    if child.returncode != render_child.NO_GRAPHVIZ:
        results: list[bytes] = pickle.loads(_output(child))
        return results
    dot = shutil.which("dot")
    if dot is None:
        raise RenderError(
            f"drawing needs Graphviz, and pygraphviz does not import ({_complaints(child)}). "
            "Run `pip install 'pygraphviz>=2.0.4'`; on a slim Linux image, also "
            "`apt-get install libglib2.0-0 libx11-6 libxext6 libxrender1`"
        )
    return [
        _output(_run([dot, f"-K{engine}", f"-T{kind}"], source.encode(), seconds))
        for source, kind in jobs
    ]


def render_in_parallel(jobs: Sequence[tuple[str, str]], engine: str) -> list[bytes]:
    """Share many jobs out among a few children."""
    size = math.ceil(len(jobs) / min(os.cpu_count() or 1, _MOST_CHILDREN))
    shares = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    with ThreadPoolExecutor() as pool:
        return list(chain.from_iterable(pool.map(render, shares, repeat(engine))))


def _run(command: list[str], given: bytes, seconds: float) -> subprocess.CompletedProcess[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"FONTCONFIG_FILE": str(fonts.write_config(Path(folder)))}
        try:
            return subprocess.run(
                command, input=given, capture_output=True, timeout=seconds, env=environment
            )
        except subprocess.TimeoutExpired:
            raise RenderError(
                f'Graphviz did not finish in {seconds:g} s. Use detail="auto" to fold the graph'
            ) from None


def _complaints(child: subprocess.CompletedProcess[bytes]) -> str:
    lines = child.stderr.decode(errors="replace").splitlines()
    return " ".join(line for line in lines if line.strip() and not line.startswith(_HARMLESS))


def _output(child: subprocess.CompletedProcess[bytes]) -> bytes:
    complaints = _complaints(child)
    if child.returncode or complaints:
        raise RenderError(f"Graphviz failed: {complaints or f'exit status {child.returncode}'}")
    return child.stdout
