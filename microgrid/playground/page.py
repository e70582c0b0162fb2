"""The page's files. The local server and the static site share all but `python.js`."""

import json
from importlib import resources
from string import Template

from microgrid.player import assets
from microgrid.player.targets import Json

_FOLDER = resources.files(__package__) / "web"


def files() -> dict[str, str]:
    """Return the text of each file that the page needs, by file name."""
    found = {file.name: file.read_text("utf-8") for file in _FOLDER.iterdir()}
    return found | {
        "index.html": Template(found["index.html"]).substitute(player=assets.markup()),
        "player.js": assets.script("") + "export { Player };\n",
        "player.css": assets.style(),
    }


def gallery() -> list[Json]:
    """Return the examples in the page's menu."""
    examples: list[Json] = json.loads((_FOLDER / "gallery.json").read_bytes())
    return examples
