"""The default renderer, which runs pygraphviz, or else the `dot` on the PATH.

Graphviz runs in a child process. There it can be interrupted and timed out, it cannot crash the
caller, and its warnings can be read.
"""

import importlib.util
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

from microgrid.pictures.labels import in_rows
from microgrid.pictures.render import RenderError, fonts, native_child

SECONDS = 30.0  # for one child
SECONDS_A_SOURCE = 2.0
_MOST_CHILDREN = 4

# Graphviz reports a bad label only on stderr, and goes on. Debuggers and Pango write there too.
_COMPLAINTS = ("Error:", "Warning:")
_HARMLESS = (
    "Warning: graph has ",
    # These are about its measuring of text, on which nothing rests.
    "Warning: cell size too small",
    "Warning: no hard-coded metrics",
    "Warning: no value for width",
)

Child = subprocess.CompletedProcess[bytes]


def render(sources: Sequence[str], kind: str) -> list[bytes]:
    """Return each DOT source rendered in the format `kind`, using a few child processes."""
    size = math.ceil(len(sources) / min(os.cpu_count() or 1, _MOST_CHILDREN))
    shares = in_rows(list(sources), size)
    if len(shares) == 1:
        return _render_share(sources, kind)  # in this thread, so that Ctrl-C stops it
    with ThreadPoolExecutor() as pool:
        results = pool.map(_render_share, shares, repeat(kind))
        return list(chain.from_iterable(results))


def _render_share(sources: Sequence[str], kind: str) -> list[bytes]:
    """Render DOT sources in one child process, or with the system's `dot` as a fallback."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | fonts.environment(Path(folder))
        results_file = Path(folder, "results")  # not stdout, where a start-up hook may print
        command = [sys.executable, "-P", "-W", "ignore", native_child.__file__]
        job = pickle.dumps((_pygraphviz_folder(), sources, kind, str(results_file)))
        child = _run(command, job, environment, len(sources))
        if child.returncode != native_child.NO_GRAPHVIZ:
            _check(child)
            results: list[bytes] = pickle.loads(results_file.read_bytes())
            return results
        command = [_system_dot(child), f"-T{kind}"]
        return [_check(_run(command, x.encode(), environment, 1)).stdout for x in sources]


def _pygraphviz_folder() -> str | None:
    """Return the folder that holds pygraphviz, since a child does not inherit `sys.path`."""
    spec = importlib.util.find_spec("pygraphviz")
    return str(Path(spec.origin).parent.parent) if spec and spec.origin else None


def _system_dot(failed: Child) -> str:
    """Return the path of the `dot` program, or raise an error that says how to install it."""
    dot = shutil.which("dot")
    if dot is None:
        raise RenderError(
            f"drawing needs Graphviz, and pygraphviz does not import ({_messages(failed)[-1]}). "
            "Run `pip install 'pygraphviz>=2.0.4'`; on a slim Linux image, also "
            "`apt-get install libglib2.0-0 libx11-6 libxext6 libxrender1`. Where pygraphviz has "
            "no wheel, install Graphviz itself, with `dot` on the PATH"
        )
    return dot


def _run(command: list[str], given: bytes, environment: dict[str, str], sources: int) -> Child:
    """Run a command with `given` on stdin, and return the finished process and its output.

    Raise RenderError after a time limit that grows with `sources`, the number of graphs.
    """
    seconds = SECONDS + SECONDS_A_SOURCE * sources
    try:
        return subprocess.run(
            command, input=given, capture_output=True, timeout=seconds, env=environment
        )
    except subprocess.TimeoutExpired:
        raise RenderError(
            f'Graphviz did not finish in {seconds:g} s. Use detail="auto" to fold the graph'
        ) from None


def _messages(child: Child) -> list[str]:
    """Return the lines of a child's stderr, without Graphviz's harmless warnings."""
    lines = child.stderr.decode(errors="replace").splitlines()
    return [line for line in lines if line.strip() and not line.startswith(_HARMLESS)]


def _check(child: Child) -> Child:
    """Return a finished child process, or raise RenderError if it failed or complained."""
    messages = _messages(child)
    if child.returncode or any(line.startswith(_COMPLAINTS) for line in messages):
        reason = " ".join(messages) or f"exit status {child.returncode}"
        raise RenderError(f"Graphviz failed: {reason}")
    return child
