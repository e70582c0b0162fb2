"""Bridges from other engines. Each makes that engine's graph again from Values, for the views."""

from collections.abc import Callable
from typing import Any

from microgrid.bridges.learners.graphs import from_learner
from microgrid.bridges.pytorch import translate_tensor
from microgrid.bridges.translation import Translation

# Each gives None for outputs that are not of its engine.
BRIDGES: list[Callable[[Any], Translation | None]] = [translate_tensor, from_learner]


def translate(outputs: Any) -> Translation:
    """Return a `Translation` of a PyTorch tensor's or a learner's graph into Values.

    Outputs of any other kind are wrapped in the `Translation` unchanged.
    """
    return next(filter(None, (bridge(outputs) for bridge in BRIDGES)), Translation(outputs))
