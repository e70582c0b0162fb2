"""The structure that no block records, found in the graph and given as parts like any other."""
