"""The child process of `native`: it reads a pickled job on stdin, and runs pygraphviz on it.

It runs by its path and imports nothing of microgrid's, so that it starts quickly.
"""

import pickle
import sys

NO_GRAPHVIZ = 3  # the exit status when pygraphviz does not import


def main() -> None:
    pygraphviz_folder, sources, kind, results_file = pickle.load(sys.stdin.buffer)
    if pygraphviz_folder and pygraphviz_folder not in sys.path:
        sys.path.insert(0, pygraphviz_folder)
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        print(repr(error), file=sys.stderr)
        sys.exit(NO_GRAPHVIZ)
    results = [AGraph(string=source).draw(format=kind, prog="dot") for source in sources]
    with open(results_file, "wb") as file:  # noqa: PTH123 (pathlib is slow to import)
        pickle.dump(results, file)


if __name__ == "__main__":
    main()
