"""How a scene looks. Start at `drawing`.

`dot` writes a scene as DOT. `render` runs Graphviz on that, for one `picture` or for a `film` of
`frames` on one `layout`.
"""
