"""A Program as a tape: a list of instructions over one array of memory, with no calculus left.

graph         regroups the steps, so that like ones can run together
layout        gives each node its addresses, and writes the forward and the backward pass
products      does that for dots, as matrix products where it can
instructions  the three kinds: Map, Product and Pick
machine       holds the memory, and adds an optimizer's step
on_numpy      runs instructions with NumPy; `native` runs the same ones as machine code
"""
