"""The player: one picture, the steps as data, and a script that needs no kernel or network."""

import base64
import gzip
import html
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from string import Template
from typing import Any

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Move, Visit
from microgrid.lessons.player.markup import HtmlWriter
from microgrid.lessons.player.questions import question
from microgrid.pictures import dot
from microgrid.pictures.layout import roomiest
from microgrid.pictures.picture import notebook_png, to_svg
from microgrid.pictures.svg import with_texts
from microgrid.scene.levels import build_scene
from microgrid.symbolic.text import NOT_YET

_PALETTE = dot.COLOURS | {
    "ink": dot.INK,
    "muted": dot.MUTED,
    "line": dot.LINE,
    "active": dot.ACTIVE,
    "active-fill": dot.ACTIVE_FILL,
    "alarm": dot.ALARM,
}

# In pixels. A sandboxed frame cannot resize itself, so its height is settled here.
_CELL_WIDTH = 848  # JupyterLab's, on a screen of 1,280
_ZOOMS = (0.8, 1.1)
_PICTURE_HEIGHTS = (180, 560)
_CONTROLS_HEIGHT = 76
_LINE_HEIGHT = 26
_BOARD_LINES = (7, 11)

_LARGE = 80_000  # characters, from which a picture or the steps would weigh a notebook down


class Player:
    def __init__(self, derivation: Derivation, visits: Sequence[Visit], style: dot.Style) -> None:
        self.visits, self.digits = visits, style.digits
        self.title = html.escape(f"Backpropagation through {derivation.root_name}")
        # Each place needs room for the longest text that it holds on the way.
        frames = [dot.Frame(texts=move.writes) for visit in visits for move in visit.moves]
        self.picture = to_svg(derivation.scene, style, roomiest(derivation.scene, style, frames))
        # What shows without scripts cannot scroll, so a large graph shows folded.
        if len(self.picture) > _LARGE:
            self._still_scene = (
                build_scene(derivation.graph.root)
                if derivation.scene.level == "ops"
                else derivation.scene
            )
            self._still_style = replace(style, all_names=False)
            self.still = to_svg(self._still_scene, self._still_style)
        else:
            self._still_scene, self._still_style = derivation.scene, style
            self.still = with_texts(self.picture, dot.number_texts(derivation.scene, style))

    def still_png(self) -> tuple[bytes, dict[str, int]]:
        """The finished picture, for a notebook on paper."""
        return notebook_png(self._still_scene, self._still_style)

    def page(self) -> str:
        """A whole HTML page."""
        writer = HtmlWriter(self.digits)
        steps = [_step(visit, writer) for visit in self.visits]
        settings = _PALETTE | {"board": f"{self._board_height()}px"}
        return _filled(
            "page.html",
            title=self.title,
            palette=" ".join(f"--{name}: {value};" for name, value in settings.items()),
            style=_read("player.css"),
            still=self.still,
            data=_packed({"drawing": self.picture, "notYet": NOT_YET, "steps": steps}),
            script=_read("practice.js") + _read("player.js"),
        )

    def embedded(self) -> str:
        """The page in a frame, after a still picture that shows only if the frame is stripped.

        The frame keeps two players' ids apart, and keeps the arrow keys from the notebook.
        """
        width, height = (float(x) * 4 / 3 for x in re.findall(r'"([\d.]+)pt"', self.picture)[:2])
        fitted = _clamped(height * _clamped(_CELL_WIDTH / width, _ZOOMS), _PICTURE_HEIGHTS)
        return _filled(
            "notebook.html",
            title=self.title,
            still=base64.b64encode(self.still.encode()).decode(),
            height=round(fitted + _CONTROLS_HEIGHT + self._board_height()),
            page=self.page().replace("&", "&amp;").replace("'", "&#39;"),
        )

    def _board_height(self) -> float:
        lines = max(sum(len(move.lines) for move in visit.moves) for visit in self.visits)
        return _LINE_HEIGHT * _clamped(lines + 3, _BOARD_LINES)


def _packed(data: object) -> str:
    """JSON that can stand in a <script>. If it is large, one string that holds it gzipped."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    if len(text) > _LARGE:
        return f'"{base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()}"'
    return text.replace("</", "<\\/")


def _step(visit: Visit, writer: HtmlWriter) -> dict[str, Any]:
    return {
        "phase": visit.phase,
        "box": visit.stage.box.id,
        "edges": [edge.id for edge in visit.active_edges],
        "title": writer.line(visit.title),
        "moves": [_move(move, writer) for move in visit.moves],
    }


def _move(move: Move, writer: HtmlWriter) -> dict[str, Any]:
    data: dict[str, Any] = {"lines": list(map(writer.line, move.lines)), "writes": move.writes}
    if move.use and (asked := question(move.use, writer)):
        data["question"] = asked
    return data


def _clamped(number: float, limits: tuple[float, float]) -> float:
    return min(max(number, limits[0]), limits[1])


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _filled(name: str, **parts: object) -> str:
    return Template(_read(name)).substitute(parts)
