"""From a scene to bytes: `picture` and `film` ask, and `render` runs Graphviz."""
