"""matplotlib figures. Each draws on `ax`, or on a new figure, and returns the Axes."""

from microgrid.plot.boundaries import boundary
from microgrid.plot.curves import activation, gradient_sizes, learning_curves
from microgrid.plot.descent import descend, paths
from microgrid.plot.surfaces import contours, gradient_field
from microgrid.plot.weights import templates

__all__ = [
    "activation",
    "boundary",
    "contours",
    "descend",
    "gradient_field",
    "gradient_sizes",
    "learning_curves",
    "paths",
    "templates",
]
