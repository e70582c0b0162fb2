"""Turning a scene into a picture. Start reading at `drawing`.

- `style` has the colours and the user's options.
- `painter` decides what each box and edge shows: its `wording`, and `tables` of numbers.
  Those are built from `cells` of text or colour, in `labels` whose sizes are known.
- `digraph` joins the parts into a DOT graph. Graphviz lays it out, unless it is a scene of
  blocks, which `block_layout` arranges.
- `render` runs Graphviz, for one `picture` or for an `animation` of `frames` on one `layout`.
"""
