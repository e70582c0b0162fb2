"""microgrid's own layout for scenes of blocks, which keeps text readable in a notebook.

1. `plan` decides which boxes stand beside which, whatever their sizes. 2. `arrangement` gives them
coordinates, wrapping the plan into several rows if need be. 3. `routes` finds a way for each arrow,
and `placing` writes the result as DOT positions.

`fitting` searches among these choices, and among the levels of `compactness`, for the best.
"""
