"""The player's script, style and markup, for any page that mounts it."""

import re
from collections.abc import Iterable
from importlib import resources
from string import Template

from microgrid.pictures import dot

_MODULES = ("arithmetic.js", "marking.js", "practice.js", "picture.js", "board.js", "player.js")
_PALETTE = dot.COLOURS | {
    "ink": dot.INK,
    "muted": dot.MUTED,
    "line": dot.LINE,
    "active": dot.ACTIVE,
    "active-fill": dot.ACTIVE_FILL,
    "alarm": dot.ALARM,
    "alarm-fill": dot.ALARM_FILL,
}


def script(host: str) -> str:
    """The player's modules and then the host's."""
    return joined([*map(read, _MODULES), host])


def joined(modules: Iterable[str]) -> str:
    """As one script: a saved page can import nothing."""
    return _lean(re.sub(r"^import .*\n|^export ", "", "".join(modules), flags=re.MULTILINE))


def _lean(code: str) -> str:
    """Without indents and lines of comment, since a notebook has a copy for each player."""
    return re.sub(r"^ *(//.*\n|/\*(?s:.*?)\*/ *\n?|\n)?", "", code, flags=re.MULTILINE)


def style() -> str:
    palette = " ".join(f"--{name}: {colour};" for name, colour in _PALETTE.items())
    return f".player, .themed {{ {palette} }}\n{_lean(read('player.css'))}"


def markup(still: str = "") -> str:
    """What goes inside an element of the class "player". The SVG `still` shows until it loads."""
    return filled("player.html", still=still)


def read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def filled(name: str, **parts: object) -> str:
    return Template(read(name)).substitute(parts)
