"""The program that `render` starts: DOT sources in, rendered bytes out, both pickled.

It runs by its path and imports nothing of microgrid's, so that it starts quickly.
"""

import pickle
import sys

NO_GRAPHVIZ = 3  # the exit status when pygraphviz does not import


def main() -> None:
    try:
        from pygraphviz import AGraph
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(NO_GRAPHVIZ)
    engine, jobs = pickle.load(sys.stdin.buffer)
    results = [AGraph(string=source).draw(format=kind, prog=engine) for source, kind in jobs]
    pickle.dump(results, sys.stdout.buffer)


if __name__ == "__main__":
    main()
