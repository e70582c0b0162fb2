"""From a scene to bytes: one `picture`, or a `film` of `frames` on one `layout`.

Both go through `render`, which runs Graphviz.
"""
