"""A box for each view that the user named, such as z = concat(x, h) or emb = C[ids].

A view makes no nodes, so the scalar graph has no gradient for it. That comes from the rules of its
uses, and it gets a box only where all of those are shown, and agree with the graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from microgrid.scene.assembly import Assembly
from microgrid.scene.grouping import collated
from microgrid.scene.presenters.blocks import add_tensors
from microgrid.scene.scene import Box
from microgrid.scene.tensors import Tensor
from microgrid.symbolic.arrays import subterms

if TYPE_CHECKING:
    from microgrid.scene.presenters.notation import Annotation


def box_views(assembly: Assembly, notes: Sequence[Annotation]) -> Iterator[tuple[Box, Annotation]]:
    """Add a box for each named view, route the edges through it, and yield it with its first user.

    `notes` are the other boxes' annotations. A view gets no box unless all its uses are among them,
    with rules that agree with the graph.
    """
    for view, users in collated((view, note) for note in notes for view in note.views).items():
        if _has_all_its_uses(assembly, view, users):
            name = assembly.names.of_tensor(view)
            box = Box(f"n{len(assembly.order)}", "view", name, tensors=[view])
            add_tensors(assembly, box)
            assembly.order.insert(assembly.order.index(users[0].box), box)
            for source in filter(None, dict.fromkeys(map(assembly.owner.get, view.places))):
                assembly.edge(source, box)
            for note in users:
                note.take_as_input(view, box)
            yield box, users[0]


def _has_all_its_uses(assembly: Assembly, view: Tensor, users: Sequence[Annotation]) -> bool:
    """Check that every use of a view is in the scene, with a rule that is known to be true."""
    boxes, parts = {note.box for note in users}, assembly.structure.tree.parts
    for note in users:
        names = {x for x in subterms(note.views[view].formula) if x.name}
        if not (note.has_true_rules and names <= note.arrays):
            return False
    if readers := assembly.names.labels.readers[view]:
        return all(assembly.owner.get(parts[line].members[-1]) in boxes for line in readers)
    others = (x for x in assembly.order if x not in boxes and x.formula is None)
    taken_by = ({x for node in box.members for x in assembly.graph.inputs[node]} for box in others)
    is_hidden = any(taken.issuperset(view.places) for taken in taken_by)
    return assembly.graph.root in assembly.owner and not is_hidden
