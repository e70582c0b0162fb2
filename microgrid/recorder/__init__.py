"""`record`: group a graph's nodes by the lines, calls and loop iterations that made them.

It does not use a trace hook, which would conflict with debuggers and coverage tools. Instead, each
time a node is made, the call stack is compared with the stack at the previous node.
"""

from microgrid.recorder.stack import record

__all__ = ["record"]
