"""A learner's own engine: test it, and show its graphs.

trials      the programs that are run, and what it means when one fails
running     runs one program on a class, and survives a crash or a hang
diagnosis   `check_engine`: from the failures to their causes
report      the result, as text or a table
graphs      their graph as Values, for `draw`, `steps` and `explain`
"""
