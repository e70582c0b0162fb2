"""`microgrid check-engine`: find the Value class in a file, and check it."""

import contextlib
import inspect
import runpy
import sys
from pathlib import Path

import microgrid as mg

_MODULE = "engine_under_test"  # not __main__, so that the file's own demo does not run


def check_file(file: str, name: str | None = None) -> int:
    """Run a Python file, print a check of its Value class, and return 0, or 1 if that fails."""
    sys.path.insert(0, str(Path(file).parent))  # as for `python FILE.py`
    try:
        with contextlib.redirect_stdout(None):
            names = runpy.run_path(file, run_name=_MODULE)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot run {file}: {type(error).__name__}: {error}") from None
    engines = {
        x.__name__: x
        for x in names.values()
        if inspect.isclass(x) and x.__module__ == _MODULE and {"__add__", "__mul__"} & {*dir(x)}
    }
    if name is None and len(engines) == 1:
        (name,) = engines
    if not inspect.isclass(cls := names.get(name or "Value")):
        found = ", ".join(engines) or "none with __add__ or __mul__"
        raise ValueError(f"choose a class of {file} with --class: it has {found}")
    report = mg.check_engine(cls, raise_exception=False)
    print(report)
    return int(not report)
