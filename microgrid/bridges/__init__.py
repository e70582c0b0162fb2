"""Bridges from other engines. Each makes that engine's graph again from Values, for the views."""

from typing import Any

from microgrid.bridges.learners.graphs import from_learner
from microgrid.bridges.pytorch import translate_tensor
from microgrid.bridges.translation import Translation


def translate(outputs: Any) -> Translation:
    """Return a `Translation` of a PyTorch tensor's or a learner's graph into Values.

    Outputs of any other kind are wrapped in the `Translation` unchanged.
    """
    return translate_tensor(outputs) or from_learner(outputs) or Translation(outputs)
