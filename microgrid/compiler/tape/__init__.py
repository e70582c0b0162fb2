"""The tape back end: a Program's two passes as a list of instructions over one array of memory.

The stages, in order::

    graph         regroups the steps, so that similar ones can run together
    layout        gives each node its addresses, and writes the forward and backward passes
    products      does that for sums and dots, as matrix products where it can
    instructions  defines the three kinds: Map, Product and Pick
    machine       holds the memory, and adds an optimizer's step
    on_numpy      runs the instructions with NumPy; `native` runs them as machine code
"""
