"""From a graph and its blocks to a `Scene`: the boxes and edges that a view shows, in no format.

Start at `levels`, which tries cuts from fine to coarse until `extent` judges that one fits.

structure   all that is known of a graph: both passes (`graph`), the blocks as parts (`tree`), the
            user's names (`labels`), its `neurons`, and the `catalogue` of its `tensors`
inference   the parts that no one recorded: neurons written by hand, statements, and repeats
cuts        which parts stay closed; for detail="blocks", `outline` and `opening` say so
names       what everything is called
presenters  the box and the edges for each kind of part, which they add to an `assembly`
formulas    a box as a formula of the table's array ops, with the textbook's `rules`
flows       what the pass sends along each edge
wrt         the mode, and what a view differentiates by

`architecture` is the scene of a model by itself.
"""
