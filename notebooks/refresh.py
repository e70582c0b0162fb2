"""Run the notebooks, each in a fresh kernel, and store their outputs in place.

With paths as arguments, only those notebooks are run.
"""

import base64
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from PIL import Image

from microgrid.files import write_whole

FOLDER = Path(__file__).resolve().parent
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))

LARGEST_SVG = 100_000  # characters. Heat maps pass it, and are stored as their PNG alone.
WIDEST_PNG = 1272  # one and a half cells, for sharp screens

SETTINGS = {
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "OMP_NUM_THREADS": "1",  # on a busy machine, NumPy's threads mostly wait for each other
    "TQDM_DISABLE": "1",  # or a progress bar would be stored whenever a fit was slow
}


def execute(notebook):
    """The notebook with new outputs. A cell that fails raises."""
    with tempfile.TemporaryDirectory() as folder:
        # With no folders to search, the only kernel is that of the running interpreter.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":  # no ports to collide when several run at once
            kernel.transport, kernel.ip = "ipc", f"{folder}/kernel"
        client = NotebookClient(
            notebook, kernel, timeout=300, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=FOLDER, env=os.environ | SETTINGS, cleanup_kc=True)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def shrink_pictures(notebook):
    """A graph's PNG stands in for its SVG. With a palette it takes a third of the room."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    for data in (output.get("data", {}) for output in outputs):
        if "text/html" in data and "image/png" in data:
            image = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
            if len(data["text/html"]) > LARGEST_SVG and data["text/html"].startswith("<img"):
                del data["text/html"]
            image.thumbnail((WIDEST_PNG, image.height))
            smaller = io.BytesIO()
            image.quantize(64, method=Image.Quantize.FASTOCTREE).save(smaller, "png", optimize=True)
            data["image/png"] = base64.b64encode(smaller.getvalue()).decode()


def main(paths):
    for path in map(Path, paths):
        start = time.perf_counter()
        notebook = execute(nbformat.read(path, as_version=4))
        shrink_pictures(notebook)
        content = f"{nbformat.writes(notebook)}\n".encode()
        write_whole(path, content)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s, {len(content) // 1000} kB")


if __name__ == "__main__":
    main(sys.argv[1:] or NOTEBOOKS)
