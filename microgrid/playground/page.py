"""The files of the page, which are the same in both builds but for `python.js`."""

import json
from importlib import resources
from string import Template

from microgrid.player import assets
from microgrid.player.targets import Json

_FOLDER = resources.files(__package__).joinpath("web")


def files() -> dict[str, str]:
    """By name."""
    found = {file.name: _read(file.name) for file in _FOLDER.iterdir()}
    return found | {
        "index.html": Template(found["index.html"]).substitute(player=assets.markup()),
        "player.js": assets.script("") + "export { Player };\n",
        "player.css": assets.style(),
    }


def gallery() -> list[Json]:
    examples: list[Json] = json.loads(_read("gallery.json"))
    return examples


def _read(name: str) -> str:
    return _FOLDER.joinpath(name).read_text(encoding="utf-8")
