"""Redraw the README's pictures: `make pictures`."""

from pathlib import Path

import microgrid as mg

HERE = Path(__file__).parent

mg.draw(mg.examples.attention()).save(HERE / "attention.png")
mg.draw(mg.examples.sigmoid()).save(HERE / "sigmoid.png")
mg.steps(mg.examples.shared_input()).save(HERE / "steps.gif")
