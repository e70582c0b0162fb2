"""Graphviz in its child process, and frames on one layout."""

import io
import os
import pickle
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor
from pypdf import PdfReader
from shapes import scene_of, texts

import microgrid as mg
from microgrid.pictures import picture, render, svg
from microgrid.pictures.frames import LARGEST_WHOLE, render_frames
from microgrid.pictures.render import native
from microgrid.pictures.style import ROOT_FILL, Frame, Style, number_texts


def test_a_complaint_from_graphviz_is_a_failure():
    with pytest.raises(render.RenderError, match="Graphviz failed"):
        render.render(["digraph { a [label=<a & b>] }"], "svg")


def test_a_layout_that_takes_too_long_is_stopped_and_the_old_file_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "SECONDS", 0.001)
    monkeypatch.setattr(native, "SECONDS_A_SOURCE", 0)
    (tmp_path / "f.svg").write_text("old")
    with pytest.raises(render.RenderError, match="did not finish"):
        mg.draw(mg.Value(1)).save(tmp_path / "f.svg")
    assert (tmp_path / "f.svg").read_text() == "old"


@pytest.fixture
def no_pygraphviz(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz").mkdir()
    (tmp_path / "pygraphviz/__init__.py").write_text("raise ImportError('libX11 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_without_graphviz_the_error_says_what_to_install(no_pygraphviz):
    with pytest.raises(render.RenderError, match=r"libX11 is missing.*pip install"):
        render.render(["digraph {}"], "svg")


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for dot is a shell script")
def test_dot_on_the_path_serves_when_pygraphviz_does_not_import(no_pygraphviz, tmp_path):
    (tmp_path / "dot").write_text('#!/bin/sh\nread -r source\necho "$@" "$source"')
    (tmp_path / "dot").chmod(0o755)
    assert render.render(["digraph {}\n"], "png") == [b"-Tpng digraph {}\n"]


DRAW = "import microgrid as mg; assert '0.731' in mg.draw(mg.examples.sigmoid()).svg"


def test_under_the_debugger_of_vs_code(tmp_path):
    (tmp_path / "lesson.py").write_text(DRAW)
    debugpy = [sys.executable, "-m", "debugpy", "--listen", "127.0.0.1:0"]
    subprocess.run([*debugpy, tmp_path / "lesson.py"], check=True, timeout=120)


def test_what_python_prints_as_it_starts_is_no_failure(monkeypatch, tmp_path):
    chatter = "import sys; print('Welcome'); print('0.00s - Debugger warning', file=sys.stderr)"
    (tmp_path / "sitecustomize.py").write_text(chatter)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert texts(mg.draw(mg.Value(1.25)).svg)["n0-value"] == "1.25"


@pytest.mark.skipif(os.name != "posix", reason="a venv has another layout")
def test_a_parent_that_finds_its_libraries_by_extending_sys_path(tmp_path):
    venv.create(tmp_path, symlinks=True)
    folders = [str(Path(mg.__file__).parent.parent), *sys.path]
    code = f"import sys; sys.path += {folders!r}; {DRAW}"
    subprocess.run([tmp_path / "bin/python", "-c", code], check=True)


def test_another_renderer_needs_no_processes_threads_or_image_libraries():
    code = """
import pickle, sys
answers = pickle.load(sys.stdin.buffer)
sys.modules.update(dict.fromkeys(["pygraphviz", "matplotlib", "PIL", "concurrent.futures"]))
import microgrid as mg, subprocess, threading
from microgrid.pictures import render
subprocess.Popen = threading.Thread = None
render.use(lambda sources, kind: [answers[kind]])
loss = mg.nn.cross_entropy(mg.nn.MLP(2, [3, 3], seed=0)([1, 2]), 1)
assert "<script" in mg.steps(loss).html
sys.stdout.buffer.write(mg.draw(loss).svg.encode())
"""
    answers = {}

    def recording(sources, kind):
        (answers[kind],) = native.render(sources, kind)
        return [answers[kind]]

    render.use(recording)
    try:
        expected = mg.draw(mg.nn.cross_entropy(mg.nn.MLP(2, [3, 3], seed=0)([1, 2]), 1)).svg
    finally:
        render.use(None)
    assert answers.keys() <= {"svg", "json0"}
    drawn = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(answers))
    assert drawn.decode() == expected


@pytest.mark.parametrize("points", [4, 30])
@pytest.mark.parametrize("detail", ["ops", "neurons", "layers"])
def test_the_svg_does_not_depend_on_how_graphviz_measures_text(monkeypatch, detail, points):
    def in_another_font(sources, kind):
        changed = [x.replace("<font ", f'<font point-size="{points}" ') for x in sources]
        assert changed != sources
        return native.render(changed, kind)

    expected = mg.draw(mg.examples.network(), detail=detail).svg
    monkeypatch.setattr(render, "_renderer", in_another_font)
    assert mg.draw(mg.examples.network(), detail=detail).svg == expected


def test_new_numbers_and_flags_go_into_an_old_layout():
    def scene(x):
        return scene_of(mg.tanh(mg.Value(x, "x") * mg.Value(2, "w")), "ops")

    before, after = scene(0.5), scene(-3.21)
    flag = f"{after.root.id}-flag"
    room = Frame(texts=dict.fromkeys([*number_texts(before, Style()), flag], "−8.88e−88"))
    old = picture.to_svg(before, Style(), room)
    changes = number_texts(after, Style()) | {flag: after.root.flag}
    moved = texts(svg.with_texts(old, changes))
    assert moved[flag] == "saturated"
    assert moved.items() <= texts(picture.to_svg(after, Style())).items()
    assert texts(svg.with_texts(old, {flag: "a < b"}))[flag] == "a < b"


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
    outputs = [np.all(np.array(image) == ImageColor.getrgb(ROOT_FILL), axis=2) for image in images]
    assert len({Image.fromarray(box).getbbox() for box in outputs}) == 1
    assert outputs[0].any()


def test_every_line_of_a_caption_is_in_its_frame():
    scene = scene_of(mg.examples.shared_input(), "ops")
    frames = [Frame(caption="\n".join(["x"] * count)) for count in (1, 6)]
    bands = []
    for png in render_frames(scene, Style(), frames, "png", 96):
        has_ink = (np.array(Image.open(io.BytesIO(png)).convert("L")) < 128).any(axis=1)
        bands.append(np.flatnonzero(np.diff(has_ink)).tolist())
    short, long = bands
    assert long[: len(short)] == short
    assert len(long) - len(short) == 2 * 5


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
