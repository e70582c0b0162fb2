"""A traced graph as a list of instructions, which one numba loop runs forward and then back.

`graph` sorts the nodes into groups that can run together, and `layout` gives each node a place in
memory and writes the instructions. `machine` is the loop. Each instruction names a case: `cases`
writes those from the table of ops, and `kernels` has the few that take whole vectors.
`indexing` makes an op of indexing an Array. It, `graph` and `layout` need no numba.
"""
