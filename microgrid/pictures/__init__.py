"""How a scene looks. Start at `drawing`.

`dot` gives each part of a scene its look, in `labels` of known size, and `digraph` joins the parts.
`render` hands that to Graphviz, for one `picture` or for a `film` of `frames` on one `layout`.
"""
