"""Swap each module that the playground uses for its bytecode. compile.mjs runs this.

A browser keeps no `__pycache__`, so every visit would compile them all. The rest stay as source,
which is smaller.
"""

import importlib
import marshal
import site
import sys
from fnmatch import fnmatch
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

HEADER = MAGIC_NUMBER + bytes(12)  # flags, date and size, for a source that is not there
USED = ["in_browser", "graphviz", "microgrid.nn", "numpy.ma"]  # the last three load on first use
# Of the standard library. Leaving them out pays for the bytecode's size.
UNUSED = [
    *("_pyrepl/*", "doctest.py", "optparse.py", "pdb.py", "pickletools.py", "pydoc.py"),
    *("http/*", "imaplib.py", "mailbox.py", "wsgiref/*", "xmlrpc/*"),
    *("encodings/cp*", "encodings/iso*", "encodings/mac*", "multiprocessing/*", "unittest/*"),
]


def swap(archive: Path, place: str, loaded: set[object]) -> None:
    """`place` is where the archive's files stand when Python imports them."""
    with ZipFile(archive) as old:
        files = {name: old.read(name) for name in old.namelist()}
    with ZipFile(archive, "w", ZIP_DEFLATED, compresslevel=9) as new:
        for name, data in files.items():
            path = f"{place}/{name}"
            if name.endswith(".py") and path in loaded:
                level = 0 if name.startswith("numpy/") else 2  # NumPy reads its own docstrings
                code = compile(data, path, "exec", dont_inherit=True, optimize=level)
                new.writestr(f"{name}c", HEADER + marshal.dumps(code))
            elif not any(fnmatch(name, pattern) for pattern in UNUSED):
                new.writestr(name, data)


if __name__ == "__main__":
    packages, library = Path("/site/packages.zip"), Path("/site/pyodide/python_stdlib.zip")
    place = site.getsitepackages()[0]
    with ZipFile(packages) as archive:
        archive.extractall(place)
    importlib.invalidate_caches()
    for module in USED:
        importlib.import_module(module)
    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    swap(packages, place, loaded)
    swap(library, next(x for x in sys.path if x.endswith(".zip")), loaded)
