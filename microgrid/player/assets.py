"""The player's script, style and markup, for any page that mounts it."""

import re
from collections.abc import Iterable
from importlib import resources
from string import Template

from microgrid.pictures.style import (
    ACTIVE,
    ACTIVE_FILL,
    ALARM,
    ALARM_FILL,
    COLOURS,
    INK,
    LINE,
    MUTED,
)

_MODULES = ("arithmetic.js", "marking.js", "practice.js", "picture.js", "board.js", "player.js")
_PALETTE = COLOURS | {
    "ink": INK,
    "muted": MUTED,
    "line": LINE,
    "active": ACTIVE,
    "active-fill": ACTIVE_FILL,
    "alarm": ALARM,
    "alarm-fill": ALARM_FILL,
}


def script(host: str) -> str:
    """Return the player's JavaScript, followed by `host`, the script of the page that uses it."""
    return joined([*map(read, _MODULES), host])


def joined(modules: Iterable[str]) -> str:
    """Join JavaScript modules into one script, since a saved page can import nothing."""
    return _lean(re.sub(r"^import .*\n|^export ", "", "".join(modules), flags=re.MULTILINE))


def _lean(code: str) -> str:
    """Strip indentation and comment lines from code, since each player in a notebook has a copy."""
    return re.sub(r"^ *(//.*\n|/\*(?s:.*?)\*/ *\n?|\n)?", "", code, flags=re.MULTILINE)


def style() -> str:
    """Return the player's CSS, with the pictures' colours as variables."""
    palette = " ".join(f"--{name}: {colour};" for name, colour in _PALETTE.items())
    return f".player, .themed {{ {palette} }}\n{_lean(read('player.css'))}"


def markup(still: str = "") -> str:
    """Return the HTML inside an element of class "player". The SVG `still` shows until it loads."""
    return filled("player.html", still=still)


def read(name: str, package: str = __package__) -> str:
    """Return the text of a file that is shipped in a package, by default the player's."""
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def filled(name: str, package: str = __package__, /, **parts: object) -> str:
    """Read a template that is shipped in a package, and fill in its `$name` placeholders."""
    return Template(read(name, package)).substitute(parts)
