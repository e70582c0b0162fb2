"""`record`: blocks for the user's own lines, calls and loops.

There is no trace hook, which would fight with debuggers and coverage. Each time that a node is
made, the stack is compared with what it was for the node before.
"""

from microgrid.recorder.stack import record

__all__ = ["record"]
