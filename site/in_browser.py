"""What Pyodide runs: the playground's `answer`, with the browser's Graphviz for its pictures."""

import gc
import json
from collections.abc import Callable, Sequence

from microgrid.pictures.render import RenderError, use
from microgrid.playground import answer


def start(graphviz: Callable[[str, str], str]) -> Callable[[str], str]:
    def renderer(sources: Sequence[str], kind: str) -> list[bytes]:
        results = [json.loads(graphviz(source, kind)) for source in sources]
        for result in results:
            if result["status"] != "success":
                raise RenderError(" ".join(error["message"] for error in result["errors"]))
        return [result["output"].encode() for result in results]

    use(renderer)
    gc.freeze()  # or a drag would stutter at each collection, for all that was imported
    return answer
