"""Graphviz's SVG, made fit for browsers and for scripts."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from microgrid.viz import fonts
from microgrid.viz.dot import POINTS

_NAMESPACE = "http://www.w3.org/2000/svg"


def tidy(raw: bytes, description: str) -> str:
    """One <svg> element, in which each cell of a label is one centred <text> with the cell's id.

    Graphviz places text by its left end, which is off centre in any font but the one it measured.
    """
    svg = ElementTree.fromstring(raw)
    for element in svg.iter():
        element.tag = element.tag.removeprefix(f"{{{_NAMESPACE}}}")
    for group in list(svg.iter("g")):
        group[:] = [_unwrapped(child) for child in group if child.tag != "title"]
    svg.attrib |= {
        "xmlns": _NAMESPACE,
        "role": "img",
        "aria-label": description,
        "font-family": fonts.FAMILY,
        "font-size": str(POINTS),
        "text-anchor": "middle",
        "style": "max-width:100%;height:auto",
    }
    return ElementTree.tostring(svg, encoding="unicode")


def _unwrapped(element: Element) -> Element:
    outline, run = element.find("a/polygon"), element.find("a/text")
    if outline is None or run is None:
        return element
    xs = [float(point.split(",")[0]) for point in outline.attrib["points"].split()]
    text = Element("text", id=element.attrib["id"].removeprefix("a_"))
    text.set("x", f"{(min(xs) + max(xs)) / 2:.1f}")
    for name in ("y", "fill", "font-weight", "font-style"):
        if name in run.attrib:
            text.set(name, run.attrib[name])
    text.text, text.tail = run.text, "\n"
    return text
