"""How a scene looks. Start at `drawing`.

`painter` gives each part of a scene its look, in `tables` of `cells` whose `labels` have known
sizes, and `digraph` joins the parts. Blocks get their places from `placing`: a `plan`, its
`arrangement` on the page, and the arrows' `routes`.
`render` hands that to Graphviz, for one `picture` or for a `film` of `frames` on one `layout`.
"""
