"""The player: a page that steps through a graph, and needs no kernel or network.

`stepping` has the public `steps`. `levels` draws and packs the scenes, `data` writes their steps as
JSON, and `questions` adds the questions for practice. player.js plays them.
"""

import base64
import hashlib
import html
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Visit
from microgrid.pictures.block_layout.geometry import clamped
from microgrid.pictures.style import Style, number_texts
from microgrid.pictures.svg import with_texts
from microgrid.player import assets
from microgrid.player.levels import HEAT_MAP, Level, draw_all, packed, with_insides
from microgrid.scene.levels import build_scene
from microgrid.scene.wrt import one_pass

# In pixels. A sandboxed frame cannot resize itself, so its height is settled here.
_CELL_WIDTH = 848  # JupyterLab's, on a screen of 1,280
_ZOOMS = (0.8, 1.1)
_PICTURE_HEIGHTS = (220, 560)
_LEAST_THAT_OPENS = 320
_CONTROLS_HEIGHT = 76
_TRAIL_HEIGHT = 48
_LINE_HEIGHT = 40
_BOARD_LINES = (6, 10)

_MOST_IN_A_STILL = 100  # boxes
_LARGE = 80_000  # characters; a larger still picture keeps only the ranges of its heat maps


class Player:
    """Builds the HTML that plays a graph's steps, as a whole page or for a notebook."""

    def __init__(self, derivation: Derivation, visits: Sequence[Visit], style: Style) -> None:
        scene, graph = derivation.scene, derivation.graph
        method = "Backpropagation" if graph.mode == "reverse" else "Forward mode"
        self.title = html.escape(f"{method} through {derivation.root_name}")
        self.top = self.still = Level(scene, visits, style)
        # What shows without scripts cannot scroll, so a large graph shows folded.
        if len(scene.boxes) > _MOST_IN_A_STILL and scene.level == "ops":
            folded = one_pass(build_scene(graph.outputs), graph.mode, graph.source)
            self.still = Level(folded, (), replace(style, all_names=False))

    @cached_property
    def _contents(self) -> tuple[str, str, int]:
        """The packed scenes, the SVG that shows where no script runs, and the player's height."""
        levels, still = with_insides(self.top), self.still
        drawings = draw_all(levels if still is self.top else [*levels, still])
        svg = with_texts(drawings[still.scene], number_texts(still.scene, still.style))
        svg = HEAT_MAP.sub("", svg) if len(svg) > _LARGE else svg
        return packed(levels, drawings), svg, _height(self.top, drawings[self.top.scene])

    def page(self, with_still: bool = True) -> str:
        """Return the player as a whole HTML page. A still picture shows until its script runs."""
        scenes, still, _ = self._contents
        return assets.filled(
            "page.html",
            title=self.title,
            style=assets.style(),
            markup=assets.markup(still if with_still else ""),
            key=hashlib.sha256(scenes.encode()).hexdigest()[:16],  # under which it keeps its place
            scenes=scenes,
            script=assets.script(assets.read("page.js")),
        )

    def embedded(self) -> str:
        """Return the player as an iframe for a notebook, with a still picture as a fallback.

        The iframe keeps two players' ids apart, and keeps the arrow keys from the notebook.
        """
        _, still, height = self._contents
        return assets.filled(
            "notebook.html",
            title=self.title,
            still=base64.b64encode(still.encode()).decode(),
            script=assets.read("notebook.js"),
            height=height,
            page=self.page(with_still=False).replace("&", "&amp;").replace("'", "&#39;"),
        )


def _height(top: Level, drawing: str) -> int:
    """Estimate the height in pixels that the picture, the controls and the working need."""
    width, height = (float(x) * 4 / 3 for x in re.findall(r'"([\d.]+)pt"', drawing)[:2])
    picture = clamped(height * clamped(_CELL_WIDTH / width, *_ZOOMS), *_PICTURE_HEIGHTS)
    lines = max(sum(len(move.lines) for move in visit.moves) for visit in top.visits)
    if any(box.inside for box in top.scene.boxes):  # an inside may be the taller
        picture = max(picture, _LEAST_THAT_OPENS) + _TRAIL_HEIGHT
    return round(picture + _CONTROLS_HEIGHT + _LINE_HEIGHT * clamped(lines + 2, *_BOARD_LINES))
