"""`python -m microgrid` is the `microgrid` command."""

import sys

from microgrid.cli import main

if __name__ == "__main__":
    sys.exit(main())
