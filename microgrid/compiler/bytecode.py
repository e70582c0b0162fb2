"""What a function's code reads and does, found without running it."""

import dis
import functools
import itertools
from types import CodeType

from microgrid.compiler import known

_LOAD_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


class Usage:
    def __init__(self, code: CodeType) -> None:
        self.paths: list[list[str]] = []  # that start outside, as ["np", "linalg", "norm"] does
        self.attributes: set[str] = set()  # that are taken from anything else
        self.hazard: str | None = None
        self.tests_identity = self.assigns_in_place = False
        self._scan(code, set(code.co_freevars))

    def _scan(self, code: CodeType, free: set[str]) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        path: list[str] = []
        for before, step in itertools.pairwise(steps):
            action, name = step.opname, step.argval
            if action in _LOAD_ATTRIBUTE and path and not step.is_jump_target:
                path.append(name)
                continue
            path = []
            if action.endswith("_DEREF") and name not in free:
                continue
            if action in ("LOAD_GLOBAL", "LOAD_DEREF"):
                path = [name]
                self.paths.append(path)
            elif action in _LOAD_ATTRIBUTE or (action, name) == ("STORE_ATTR", "label"):
                self.attributes.add(name)
            elif action in known.HAZARDS and not (action == "STORE_ATTR" and _is_new(code, before)):
                self.hazard = known.HAZARDS[action].format(name)
            elif action == "IS_OP" and before.argrepr != "None":
                self.tests_identity = True
            elif action.startswith(("STORE_S", "DELETE_S")) or _is_augmented(step):
                self.assigns_in_place = True
        for inner in code.co_consts:
            if isinstance(inner, CodeType) and inner.co_name != "__annotate__":  # never run
                self._scan(inner, free.intersection(inner.co_freevars))


usage_of = functools.lru_cache(maxsize=4096)(Usage)


def _is_new(code: CodeType, load: dis.Instruction) -> bool:
    """Whether an instruction loads the object that a constructor is filling in."""
    if code.co_name not in ("__init__", "__post_init__") or load.opname in _LOAD_ATTRIBUTE:
        return False
    return load.argrepr.split(", ")[-1] == code.co_varnames[0]  # one step may load two names


def _is_augmented(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_OP" and step.argrepr.endswith("=")
