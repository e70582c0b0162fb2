"""The function behind the playground, and the server that `microgrid play` puts before it."""

import http.client
import json
import math
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid.playground import answer, page
from microgrid.playground.server import MOST_BYTES, Server


def ask(formula, values=(), **rest):
    return json.loads(answer(json.dumps({"formula": formula, "values": dict(values), **rest})))


def number(text):
    return float(text.replace("−", "-"))


@pytest.mark.parametrize("example", page.gallery(), ids=lambda example: example["title"])
def test_each_example_shows_agrees_with_differences_and_descends(example):
    view = ask(**example)
    assert {x["name"]: x["value"] for x in view["inputs"]} == example["values"]
    tangent = view["tangent"]
    assert number(tangent["gradient"]) == pytest.approx(number(tangent["difference"]), rel=1e-5)
    assert "<math>" in ask(**example, ask="solution.html")["text"]
    assert "drawing" in ask(**example, mode="forward")["scene"]
    chosen = [name for name in example["values"] if name not in example.get("fixed", ())]
    losses = ask(**{"lr": 0.1} | example, ask="descent", chosen=chosen, count=10)["losses"]
    assert losses[10] == 0.5 if "off" in example["title"] else losses[10] < losses[0]


@pytest.mark.parametrize("formula", ["h_t = w h_{t-1}", "h_t = wh_{t-1}", "hₜ = whₜ₋₁"])
def test_a_recurrence_has_its_last_state_for_an_input(formula):
    grads = {x["name"]: x["grad"] for x in ask(formula, {"w": 2, "h_{t-1}": 3})["inputs"]}
    assert grads == {"w": "3", "h_{t-1}": "2"}


@pytest.mark.parametrize(("formula", "array"), [("-log p_y", "p"), (r"-\log \theta_y", "theta")])
def test_a_links_vector_makes_a_subscript_an_index(formula, array):
    view = ask(formula, {array: "[0.2,0.8]", "y": "1"}, names=[array, "y"])
    assert [x["value"] for x in view["inputs"]] == [[0.2, 0.8], 1]
    assert "error" not in view


def test_an_index_is_no_argument_to_an_op_of_one_letter():
    mg.define_op("h", lambda x: x * x, lambda y, x: (2 * x,))
    grads = {x["name"]: x["grad"] for x in ask("w h0 + h(w)", {"w": 2, "h0": 3})["inputs"]}
    assert grads == {"w": "7", "h0": "2"}


def test_a_statement_is_typeset_as_one_formula():
    assert ask("y = 2x")["reading"].count("<math>") == 1


def test_a_slider_has_a_finite_span():
    assert ask("x", {"x": 1}, span=math.inf)["curve"]["span"] == 2


def test_the_curve_and_its_tangent():
    view = ask("ax^2", {"a": 3, "x": 1}, hand=["x", 0], span=2)
    xs, ys = np.transpose(view["curve"]["points"])
    assert (xs[0], xs[-1]) == (-2, 2)
    assert ys == pytest.approx(3 * xs**2)
    assert view["tangent"]["line"] == [[-2, -15], [2, 9]]
    other = ask("ax^2", {"a": 1, "x": 1}, hand=["x", 0], span=2)
    assert other["curve"]["points"][0] == [-2, 4]


def test_an_entry_of_a_matrix_can_be_in_hand():
    view = ask("sum(Wx)", {"W": [[1, 2], [3, 4]], "x": [5, 7]}, hand=["W", 3])
    assert (view["curve"]["x"], view["tangent"]["gradient"]) == (4, "7")


def test_a_kink_is_told_from_a_sharp_bend():
    assert "0 to the left, and 1 to the right" in ask("relu(x)", {"x": 0})["tangent"]["remark"]
    assert ask("1000x^2", {"x": 0})["tangent"]["remark"] == ""


@pytest.mark.parametrize(("formula", "slope"), [("1 + sin x", 1), ("log x", 1e12)])
def test_the_difference_holds_near_zero(formula, slope):
    tangent = ask(formula, {"x": 1e-12})["tangent"]
    assert number(tangent["difference"]) == pytest.approx(slope, rel=1e-5)


def test_outside_the_domain_there_is_a_place_and_a_reason_and_no_picture():
    view = ask("1 + log(x − 1) + 2", {"x": 0.5})
    assert view["error"]["parts"] == ["1 + ", "log(x − 1)", " + 2"]
    assert "log(-0.5) is undefined" in view["error"]["message"]
    assert not {"scene", "tangent"} & view.keys()
    assert all((y is None) == (x <= 1) for x, y in view["curve"]["points"])


@pytest.mark.parametrize("typed", ["1,5", "", "x", "1/0", "1e999", "[[1, 2], [3]]", "[]", None])
def test_a_value_that_cannot_be_read_gives_no_picture(typed):
    view = ask("2x", {"x": typed})
    assert "is not a finite number" in view["error"]["message"]
    assert view["inputs"][0]["value"] is None
    assert "scene" not in view


def test_new_inputs_get_values_of_the_shape_that_the_formula_needs():
    view = ask("wᵀx + log(1 − p)", {"w": "[1, 1/2]"})
    assert [np.shape(x["value"]) for x in view["inputs"]] == [(2,), (2,), ()]
    assert "scene" in view


def cured(formula, values, label):
    """The answer after a click on that cure, as web/app.js makes it."""
    (cure,) = (x for x in ask(formula, values)["cures"] if x["label"] == label)
    kept = {name: x for name, x in values.items() if name not in cure.get("forget", ())}
    return ask(cure.get("formula", formula), kept, names=cure.get("names", []))


@pytest.mark.parametrize(
    ("formula", "values", "label", "output"),
    [
        ("(pred - y)^2", {"pred": 3, "y": 1}, "Treat pred as one name", 4),
        ("bias", dict(zip("bias", (1, 2, 3, 4))), "Read as b·i·a·s", 24),
        ("L = x^2   (3.1)", {"x": 4}, "Delete it", 16),
        ("1/2x", {"x": 4}, "Write 1/(2*x)", 1 / 8),
        (r"2\phi(z)", {"z": 4}, "Write relu", 8),
        ("L = w^T u", {"w": 2, "u": [0, 0]}, "Make w a vector of 2", 0),
        ("‖Wx‖²", {"W": [[0, 0]], "x": [1, 2, 3]}, "Make x a vector of 2", 0),
        ("h = a ⊙ b.", {"a": [1, 2], "b": [3, 4]}, "End with the sum", 11),
        ("a ⊙ b", {"a": [1, 2], "b": [3, 4]}, "End with the sum of squares", 73),
        ("wᵀx + w_0", {"w": [1, 2], "x": [3, 4], "w_0": 5}, "Treat w_0 as one name", 16),
        ("wᵀx + w_0", {"w": [1, 2], "x": [3, 4]}, "Write w[0]", 12),
    ],
)
def test_an_error_comes_with_its_cure(formula, values, label, output):
    assert cured(formula, values, label)["tangent"]["y"] == output


def test_a_short_run_can_be_made_one_name():
    assert ask("w - lr g")["offers"] == [{"label": "Treat lr as one name", "names": ["lr"]}]
    assert [x["name"] for x in ask("w - lr g", names=["lr"])["inputs"]] == ["w", "lr", "g"]


@pytest.mark.parametrize(
    ("formula", "trained"),
    [
        (r"\log(1 + e^{-y (w^\top x + b)}) + \lambda \|w\|^2", ["w", "b"]),
        (r"-\log \frac{e^{z_k}}{\sum_j e^{z_j}}", ["z"]),
        (r"\frac{1}{2N} \sum_i (y_i - m x_i - d)^2", ["m", "d"]),
        ("x² + y²", ["x", "y"]),
    ],
)
def test_data_settings_and_indices_are_not_trained_at_first(formula, trained):
    assert [x["name"] for x in ask(formula)["inputs"] if x["isTrained"]] == trained


def test_a_label_is_an_index():
    view = ask(r"-\log \frac{e^{z_y}}{\sum_j e^{z_j}}", {"z": [2, 1, 0.1], "y": 0}, hand=["y", 0])
    assert number(view["tangent"]["gradient"]) == pytest.approx(-0.341, abs=1e-3)


@pytest.fixture(scope="module")
def layout():
    return ask("σ(wx) + x", {"w": 1, "x": 0})["scene"]["layout"]


@given(st.floats(-30, 30).map(lambda x: round(x, 2)))
def test_a_drag_keeps_the_layout_through_saturation_and_long_numbers(layout, x):
    scene = ask("σ(wx) + x", {"w": 1, "x": x}, layout=layout)["scene"]
    assert "drawing" not in scene
    assert bool(scene["flags"]) == (mg.sigmoid(x) * mg.sigmoid(-x) < 0.02)


def test_another_branch_gets_another_layout():
    formula = "x^2 if x > 0 else sin x"
    layout = ask(formula, {"x": 1})["scene"]["layout"]
    assert "sin" in ask(formula, {"x": -1}, layout=layout)["scene"]["drawing"]


def test_forward_mode_from_an_input_that_the_branch_leaves_out():
    view = ask("x if x > 0 else y", {"x": 1, "y": 2}, mode="forward", hand=["y", 0])
    assert "does not use y" in view["error"]["message"]
    assert view["tangent"]["gradient"] == "0"


def test_descent_moves_only_the_chosen_inputs():
    found = ask("(x − c)^2", {"x": 3, "c": 1}, ask="descent", chosen=["x"], lr="1/4", count=2)
    assert found == {
        "path": [{"x": 3}, {"x": 2}, {"x": 1.5}],
        "losses": [4, 1, 0.25],
        "stopped": "",
    }


@pytest.mark.parametrize(
    ("formula", "why"), [("log x", "Step 1 would leave the domain"), ("x^4", "the finite numbers")]
)
def test_descent_stops_with_its_reason(formula, why):
    found = ask(formula, {"x": 1}, ask="descent", chosen=["x"], lr=2, count=30)
    assert why in found["stopped"]
    assert all(map(math.isfinite, found["losses"]))


@pytest.mark.parametrize("formula", ["3", "x", "exp(2000x)", "sqrt(x − 0.5)", "x + 0y", "sum([x])"])
def test_odd_formulas_still_show(formula):
    assert "drawing" in ask(formula)["scene"]


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"formula": 1}', '{"formula": "x", "ask": "?"}'])
def test_a_malformed_request_gets_an_error(text):
    assert json.loads(answer(text))["error"]["message"]


# The server


@contextmanager
def running(**options):
    with Server(**options) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def server():
    with running() as server:
        yield server


def send(server, path, body=None, **headers):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def post(server, request):
    return send(server, "/answer", json.dumps(request), Origin=server.url.rstrip("/"))


def test_it_listens_on_loopback_and_answers_its_own_page(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert b"<title>microgrid playground" in send(server, "/")[1]
    assert json.loads(post(server, {"formula": "x^3", "values": {"x": 2}})[1])["tangent"]["y"] == 8


def test_it_answers_no_other_page(server):
    foreign = f"elsewhere.test:{server.server_port}"
    assert send(server, "/", Host=foreign)[0] == 403
    assert send(server, "/app.js", Origin="http://elsewhere.test")[0] == 403
    assert send(server, "/answer", "{}", Host=foreign, Origin=f"http://{foreign}")[0] == 403
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert send(server, "/answer", "{}", **origin)[0] == 403


@pytest.mark.parametrize("path", ["/../server.py", "/%2e%2e/server.py", "/README.md", "/web/"])
def test_it_serves_no_other_file(server, path):
    assert send(server, path)[0] == 404


@pytest.mark.parametrize(("length", "status"), [(MOST_BYTES + 1, 413), (-1, 411)])
def test_it_bounds_a_request_s_size(server, length, status):
    headers = {"Origin": server.url.rstrip("/"), "Content-Length": str(length)}
    assert send(server, "/answer", "", **headers)[0] == status


def test_it_bounds_a_request_s_time_and_then_goes_on():
    with running(seconds=1) as server:
        slow = {"formula": "∑_{i=1}^{900000} sin(i x)"}
        assert "took over 1 seconds" in json.loads(post(server, slow)[1])["error"]["message"]
        assert "scene" in json.loads(post(server, {"formula": "2x"})[1])
        with socket.create_connection(server.server_address) as unfinished:
            unfinished.sendall(b"GET / HT")
            assert select.select([unfinished], [], [], 30)[0]
            assert unfinished.recv(1) == b""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGINT to send")
def test_the_command_prints_its_address_and_stops_quietly(server):
    command = [sys.executable, "-m", "microgrid", "play", "x^2", "x=3", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert re.search(rb"http://127.0.0.1:\d+/#f=x%5E2&.x=3 ", process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30) == (b"", b"")
    taken = subprocess.run([*command, "--port", str(server.server_port)], capture_output=True)
    assert b"cannot listen on port" in taken.stderr
