"""From a graph and its blocks to a `Scene`: the boxes and edges that a view shows, in no format.

Start at `levels`, which tries cuts from fine to coarse until `extent` judges that one fits.

- `structure`: all that is known of a graph. That is both passes (`graph`), the blocks as parts
  (`tree`), the user's names (`labels`), its `neurons`, and the `catalogue` of its `tensors`.
- `inference`: the parts that no one recorded, such as hand-written neurons, statements and loops.
- `cuts`: which parts stay closed. For `detail="blocks"`, `outline` and `opening` decide that.
- `names`: what everything is called.
- `presenters`: the box and the edges for each kind of part, which they add to an `assembly`, with
  the gradient on each edge, the formula of each box, and the textbook's `rules`.
- `wrt`: the mode, and what a view differentiates by.
- `architecture`: the scene of a model by itself.
"""
