"""From a graph to a `Scene`: the boxes and edges that a view shows.

`record` works out both passes, and `neurons` finds the network in them. `parts` and `folding` say
which nodes share a box, and `boxes` and `edges` fill in the names and numbers. `levels` tries these
from fine to coarse, until `extent` judges that one fits.
"""
