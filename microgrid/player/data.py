"""Steps as the JSON that player.js takes."""

from collections.abc import Container, Sequence

from microgrid.lessons.narration import Visit
from microgrid.pictures.cells import cell_fills, is_heat_map
from microgrid.pictures.style import Style, number_texts
from microgrid.player import questions
from microgrid.player.targets import Json
from microgrid.scene.scene import Scene
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.writer import Writer


def step_json(visit: Visit, writer: Writer | None) -> Json:
    """Return one step as JSON: its phase, box, active edges and moves.

    With a `writer` it also has its title, lines and questions, which are slow to write.
    """
    moves: list[Json] = []
    for move in visit.moves:
        data: Json = {"writes": move.writes, "asks": questions.asks(move)}
        if writer:
            data["lines"] = list(map(writer.line, move.lines))
            if data["asks"]:
                data["question"] = questions.question(move, writer)
        moves.append(data)
    step: Json = {
        "phase": visit.phase,
        "box": visit.stage.box.id,
        "edges": [edge.id for edge in visit.active_edges],
        "moves": moves,
    }
    return step | {"title": writer.line(visit.title)} if writer else step


def played(visits: Sequence[Visit]) -> list[Visit]:
    """Select the visits that the player stops at, skipping leaves where nothing happens.

    A leaf is kept if it seeds a pass, or if its gradient is added up there.
    """
    texts: dict[str, str] = {}
    kept = []
    for visit in visits:
        writes = writes_of(visit)
        is_news = visit.phase == "backward" and not writes.items() <= texts.items()
        if is_news or visit.seeds or not visit.stage.is_given:
            kept.append(visit)
        texts |= writes
    return kept if len(visits) > 2 else list(visits)  # a lone leaf has nothing else to show


def numbers_json(
    scene: Scene, visits: Sequence[Visit], style: Style, told: Container[int] | None = None
) -> Json:
    """Return a scene's numbers as JSON: "given" texts, heat maps' "fills", and "steps".

    The given texts are those that no step writes. If `told` is passed, only the steps at those
    indices get their text.
    """
    writer = MathMLWriter(style.digits)
    stops = played(visits)
    steps = [
        step_json(x, writer if told is None or i in told else None) for i, x in enumerate(stops)
    ]
    found = {name for visit in stops for name in writes_of(visit)}
    given = {name: x for name, x in number_texts(scene, style).items() if name not in found}
    fills = {x.id: list(cell_fills(x).values()) for x in scene.numbers if is_heat_map(x)}
    return {"given": given, "fills": fills, "steps": steps}


def writes_of(visit: Visit) -> dict[str, str]:
    """Return the texts that a visit writes into the picture, by their ids."""
    return {name: text for move in visit.moves for name, text in move.writes.items()}
