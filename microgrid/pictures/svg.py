"""Tidying Graphviz's SVG, so that browsers show it well and scripts can find each number."""

import html
import re
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from microgrid.pictures.labels import BASELINE, FONT, POINTS

_TEXT = re.compile(r'(<text id="([^"]+)"[^>]*>)[^<]*')


def prepare(source: str) -> str:
    """Give each cell of a DOT source a link and a colour, so the SVG keeps its id and outline."""
    return source.replace('<td id="', '<td href="#" bgcolor="#ffffff01" id="')


def tidy(raw: bytes, description: str) -> str:
    """Rewrite Graphviz's SVG so that each cell of a label is one centred <text> with its id.

    Text is moved to the middle of its cell, since where Graphviz put it depends on the font that
    Graphviz found.
    """
    # The namespace is set aside while parsing, or ElementTree would put it before every tag.
    svg = ElementTree.fromstring(raw.replace(b" xmlns=", b" namespace=", 1))
    for group in list(svg.iter("g")):
        group[:] = [_unwrapped(child) for child in group if child.tag != "title"]
    _join_tags(svg[0])
    svg.attrib |= {
        "xmlns": svg.attrib.pop("namespace"),
        "role": "img",
        "aria-label": description,
        "font-family": FONT,
        "font-size": str(POINTS),
        "text-anchor": "middle",
        "style": "max-width:100%;height:auto",
    }
    return ElementTree.tostring(svg, encoding="unicode")


def with_texts(svg: str, texts: Mapping[str, str]) -> str:
    """Replace some texts of a tidied SVG, by their ids, without moving anything."""

    def replaced(found: re.Match[str]) -> str:
        start_tag, name = found.groups()
        return start_tag + html.escape(texts[name]) if name in texts else found[0]

    return _TEXT.sub(replaced, svg)


def _join_tags(graph: Element) -> None:
    """Merge the three parts of each weighted edge (lead, tag and arrow) into one SVG group."""
    groups = {group.get("id", ""): group for group in graph.findall("g")}
    for name, edge in groups.items():
        if f"{name}-tag" in groups:
            lead, tag = groups[f"{name}-lead"], groups[f"{name}-tag"]
            edge[0].set("d", f"{lead[0].attrib['d']} {edge[0].attrib['d']}")
            edge.extend(tag)
    graph[:] = [part for part in graph if not part.get("id", "").endswith(("-lead", "-tag"))]


def _unwrapped(element: Element) -> Element:
    """Return Graphviz's markup for a cell as a bare <text>, or a <path> if it has no text.

    An element that is not a cell is returned unchanged.
    """
    if (link := element.find("a")) is None:
        return element
    outline, run = link[0], link.find("text")
    left, bottom, _, _, right, top, *_ = map(float, re.split("[, ]", outline.attrib["points"]))
    name = element.attrib["id"].removeprefix("a_")
    if run is None:
        corners = f"M{left:g} {top:g}H{right:g}V{bottom:g}H{left:g}z"
        return Element("path", id=name, fill=outline.attrib["fill"], d=corners)
    x, y = (left + right) / 2, (top + bottom) / 2 + BASELINE
    text = Element("text", id=name, x=f"{x:.1f}", y=f"{y:.1f}")
    if run.attrib["font-family"].endswith("Italic"):
        text.set("font-style", "italic")
    text.attrib |= {key: run.attrib[key] for key in ("fill", "font-weight") if key in run.attrib}
    text.text, text.tail = run.text, "\n"
    return text
