"""Graphviz in its child process, and frames on one layout."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor
from pypdf import PdfReader
from shapes import scene_of

import microgrid as mg
from microgrid.pictures import dot, render
from microgrid.pictures.dot import Frame, Style
from microgrid.pictures.frames import LARGEST_WHOLE, render_frames


def test_a_complaint_from_graphviz_is_a_failure():
    with pytest.raises(render.RenderError, match="Graphviz failed"):
        render.render([("digraph { a [label=<a & b>] }", "svg")])


def test_a_layout_that_takes_too_long_is_stopped_and_the_old_file_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(render, "SECONDS", 0.001)
    monkeypatch.setattr(render, "SECONDS_A_JOB", 0)
    (tmp_path / "f.svg").write_text("old")
    with pytest.raises(render.RenderError, match="did not finish"):
        mg.draw(mg.Value(1)).save(tmp_path / "f.svg")
    assert (tmp_path / "f.svg").read_text() == "old"


@pytest.fixture
def no_pygraphviz(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11 is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))


def test_without_graphviz_the_error_says_what_to_install(no_pygraphviz):
    with pytest.raises(render.RenderError, match=r"libX11 is missing.*pip install"):
        render.render([("digraph {}", "svg")])


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for dot is a shell script")
def test_dot_on_the_path_serves_when_pygraphviz_does_not_import(no_pygraphviz, tmp_path):
    (tmp_path / "dot").write_text('#!/bin/sh\nread -r source\necho "$@" "$source"')
    (tmp_path / "dot").chmod(0o755)
    assert render.render([("digraph {}\n", "png")]) == [b"-Kdot -Tpng digraph {}\n"]


def test_a_machine_with_no_fonts_still_gets_text(monkeypatch, tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = mg.draw(mg.Value(1.25, "w0")).save(tmp_path / "f.pdf")
    assert "w₀" in PdfReader(path).pages[0].extract_text()


def test_the_same_svg_on_every_run_and_in_threads():
    code = (
        "import sys, shapes, microgrid as mg; "
        "sys.stdout.buffer.write(mg.draw(shapes.batch(9, (2, 3, 1), penalty=0.1)).svg.encode())"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def run(_):
        return subprocess.check_output([sys.executable, "-c", code], env=environment)

    def draw(_):
        return mg.draw(mg.examples.sigmoid()).svg

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(run, range(2)))) == len(set(pool.map(draw, range(4)))) == 1


@pytest.mark.parametrize("detail", ["ops", "neurons", "layers"])
def test_frames_share_one_layout(detail):
    scene = scene_of(mg.examples.network(), detail)
    frames = [
        Frame(pending={number.id for number in scene.numbers}),
        Frame(texts={"n0-grad": "−0.123456789"}, caption="a < b\n" + "and more " * 9),
        Frame(),
    ]
    pages = render_frames(scene, Style(), frames, "pdf")
    first, second, last = (PdfReader(io.BytesIO(page)).pages[0].extract_text() for page in pages)
    assert first.count("?") == len(scene.numbers)
    assert "−0.123456789" in second
    assert "a < b" in second
    assert "0.298" in last
    images = [
        Image.open(io.BytesIO(png)).convert("RGB")
        for png in render_frames(scene, Style(), frames, "png", 96)
    ]
    assert len({image.size for image in images}) == 1
    outputs = [
        np.all(np.array(image) == ImageColor.getrgb(dot.ROOT_FILL), axis=2) for image in images
    ]
    assert len({Image.fromarray(box).getbbox() for box in outputs}) == 1
    assert outputs[0].any()


def test_frames_of_a_large_picture_follow_the_active_box():
    y = mg.Value(1, "start")
    for i in range(60):
        y = (y + 1).named(f"stop {i}")
    scene = scene_of(y, "ops")
    frames = [Frame(active={box.id}) for box in scene.boxes[::30]]
    pdfs = render_frames(scene, Style(), frames, "pdf")
    pages = [PdfReader(io.BytesIO(pdf)).pages[0] for pdf in pdfs]
    (width,) = {page.mediabox.width for page in pages}
    assert width < LARGEST_WHOLE[0]
    names = ["start", "stop 29", "stop 59"]
    assert [[x for x in names if x in page.extract_text()] for page in pages] == [
        [x] for x in names
    ]


def test_beside_a_skip_the_lines_to_weights_are_still_straight():
    loss = mg.nn.cross_entropy(mg.nn.MLP(2, [3, 3], seed=0)([1, 2]), 1)
    drawing = mg.draw(loss)
    tree = ElementTree.fromstring(drawing.svg)
    for edge in (edge for edge in drawing.scene.edges if edge.weight):
        lead = tree.find(f".//*[@id='{edge.id}']/{{*}}path").get("d").split("M")[1]
        assert len(set(lead.replace("C", " ").split())) == 2
