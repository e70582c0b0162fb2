"""The tree of blocks over a graph, as nested text."""

import microgrid as mg


def children_of(*roots):
    """The blocks under each block, in order of time. The outermost are under None."""
    children = {}
    nodes = {x for root in roots for x in mg.topological_order(root) if x.block}
    for node in sorted(nodes, key=lambda x: x.serial):
        for block in node.block.lineage():
            children.setdefault(block.parent, {})[block] = None
    return {block: list(inside) for block, inside in children.items()}


def outline(*roots):
    """Such as `y:[f() [a b]] <t = 0> [y]`: lines by name, calls with (), and turns in <>."""
    children = children_of(*roots)
    forms = {"line": "{}", "call": "{}()", "turn": "<{}>"}

    def write(block):
        title = forms.get(block.kind, f"{block.kind}:{{}}").format(block.name or "_")
        inside = " ".join(map(write, children.get(block, ())))
        return f"{title}[{inside}]" if inside else title

    (root,) = children[None]
    assert root.kind == "record"
    return " ".join(map(write, children.get(root, ())))
