"""The package's JavaScript modules that need no page, run under Node."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from importlib import resources

import pytest

from microgrid.player import assets

MODULES = ["player/arithmetic.js", "player/marking.js", "sheets/practice/follow.js"]
# Each line of input is a function's source and its arguments, and each line of output its result.
SERVE = """
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const [source, operands] = JSON.parse(line);
  console.log(JSON.stringify(eval(source)(...operands)));
});
"""


@contextmanager
def marker():
    """Yield `call(source, *arguments)`, which runs a JavaScript function beside the marker's."""
    node = shutil.which("node") or pytest.skip("there is no node on PATH")
    modules = (resources.files("microgrid").joinpath(x).read_text("utf-8") for x in MODULES)
    command = [node, "--eval", f'"use strict";{assets.joined(modules)}{SERVE}']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, encoding="utf-8") as process:

        def call(source, *arguments):
            print(json.dumps([source, arguments]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline() or pytest.fail("node stopped"))

        yield call
