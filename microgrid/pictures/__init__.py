"""How a scene looks. Start at `drawing`.

`painter` gives each part of a scene its look: its `wording`, and `tables` of `cells` whose `labels`
have known sizes. `digraph` joins the parts. For blocks, `fitting` chooses a `compactness` and an
`arrangement` of their `plan`, and `placing` adds the arrows' `routes`.
`render` hands that to Graphviz, for one `picture` or for a `film` of `frames` on one `layout`.
"""
