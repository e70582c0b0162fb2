"""Graphviz in its child process, and frames on one layout."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from PIL import Image, ImageChops
from shapes import texts

import microgrid as mg
from microgrid.viz import dot
from microgrid.viz.dot import Frame, Style
from microgrid.viz.rendering import picture, render
from microgrid.viz.scenes.levels import build_scene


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
    pypdf = pytest.importorskip("pypdf")
    path = mg.draw(mg.Value(1.25, "w0")).save(tmp_path / "f.pdf")
    assert "w₀" in pypdf.PdfReader(path).pages[0].extract_text()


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
    scene = build_scene(mg.examples.network(), detail)
    ids = {number.id for number in scene.numbers}
    frames = [
        Frame(pending=ids),
        Frame(texts={"n0-grad": "−0.123456789"}, active={"e0"}, caption="a < b\nand more"),
        Frame(),
    ]
    svgs = picture.render_frames(scene, Style(), frames, "svg")
    first, second, last = map(texts, svgs)
    assert {first[name] for name in ids} == {"?"}
    assert (second["n0-grad"], second["caption0"]) == ("−0.123456789", "a < b")
    finished = texts(picture.to_svg(scene, Style()))
    assert all(last[name] == finished[name] for name in ids)
    trees = list(map(ElementTree.fromstring, svgs))
    outlines = [
        [path.get("d") for path in tree.findall(".//*[@class='node']/{*}path")] for tree in trees
    ]
    assert outlines[0] == outlines[1] == outlines[2] != []
    strokes = [tree.find(".//*[@id='e0']/{*}path").get("stroke") for tree in trees]
    assert strokes == [dot.LINE, dot.ACTIVE, dot.LINE]
    images = [
        Image.open(io.BytesIO(png))
        for png in picture.render_frames(scene, Style(), frames, "png", 48)
    ]
    assert len({image.size for image in images}) == 1
    assert ImageChops.difference(*(image.convert("RGB") for image in images[::2])).getbbox()
