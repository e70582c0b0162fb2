"""A box for each view that the user named, such as z = concat(x, h) or emb = C[ids].

A view makes no nodes, so the scalar graph has no gradient for it. That comes from the rules of its
uses, and it gets a box only where all of those are shown, and agree with the graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from microgrid.scene.assembly import Assembly
from microgrid.scene.grouping import collated
from microgrid.scene.presenters.blocks import add_tensors
from microgrid.scene.scene import Box
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Part
from microgrid.symbolic.arrays import subterms

if TYPE_CHECKING:
    from microgrid.scene.presenters.notation import Annotation


def box_views(assembly: Assembly, notes: Sequence[Annotation]) -> dict[Box, Tensor]:
    """Add a box for each named view, route the edges through it, and return {box: view}.

    `notes` are the other boxes' annotations. A view gets no box unless all its uses are among them,
    with rules that agree with the graph.
    """
    users = collated((view, note) for note in notes for view in note.views)
    return {
        _add_box(assembly, view, using): view
        for view, using in users.items()
        if _has_all_its_uses(assembly, view, using)
    }


def _has_all_its_uses(assembly: Assembly, view: Tensor, users: Sequence[Annotation]) -> bool:
    """Check that every use of a view is in the scene, with a rule that is known to be true."""
    boxes, parts = {note.box for note in users}, assembly.structure.tree.parts
    for note in users:
        formula = note.views[view].formula
        assert formula is not None
        taken = subterms(formula)
        if not note.has_true_rules or any(x.name and x not in note.arrays for x in taken):
            return False
    if readers := assembly.names.labels.readers[view]:
        return all(assembly.owner.get(parts[line].members[-1]) in boxes for line in readers)
    others = (x for x in assembly.boxes.values() if x not in boxes and x.formula is None)
    taken_by = ({x for node in box.members for x in assembly.graph.inputs[node]} for box in others)
    is_hidden = any(taken.issuperset(view.places) for taken in taken_by)
    return assembly.graph.root in assembly.owner and not is_hidden


def _add_box(assembly: Assembly, view: Tensor, users: Sequence[Annotation]) -> Box:
    box = Box(f"n{len(assembly.boxes)}", "view", assembly.names.of_tensor(view), tensors=[view])
    add_tensors(assembly, box)
    ordered = list(assembly.boxes.items())
    ordered.insert(list(assembly.boxes.values()).index(users[0].box), (Part("view"), box))
    assembly.boxes = dict(ordered)
    edges = (*users[0].bypassed, *users[0].edges)
    for source in dict.fromkeys(edge.source for edge in edges if edge.source.kind != "view"):
        if any(not x.places.keys().isdisjoint(view.places) for x in source.tensors):
            assembly.edge(source, box)
    for note in users:
        note.take_as_input(view, assembly.edge(box, note.box))
    return box
