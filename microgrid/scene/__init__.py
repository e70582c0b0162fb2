"""From a graph and its blocks to a `Scene`: the boxes and edges that a view shows, in no format.

graph       both passes, worked out once
tree        the recorded blocks, as parts of this graph
inference   the parts that no one recorded: neurons written by hand, and folds of repeats
cuts        which parts stay closed at each level of detail
presenters  the box and the edges for each kind of part
flows       what the pass sends along each of those edges
wrt         the mode, and what a view differentiates by
names       what everything is called
levels      tries the cuts from fine to coarse, until `extent` judges that one fits
"""
