"""`make site`: the playground as a folder for any static host."""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import microgrid
from microgrid.playground import answer, page

HERE = Path(__file__).parent
MANUAL_LINK = '<a href="manual/" style="color: inherit">Manual</a>'  # `make docs` builds it
PLATFORM = ["--platform", "pyemscripten_2026_0_wasm32", "--python-version", "3.14"]
PYODIDE = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "pyodide-lock.json"]
# Folders and files that the playground never loads: over half of NumPy's size.
UNUSED = ["tests", "__pycache__", "include", "random", "fft", "f2py", "testing", "polynomial"]
UNUSED_FILES = ["*.pyi", "*.a", "*.pxd", "*_tests.*", "RECORD"]


def build(site: Path) -> None:
    (site / "pyodide").mkdir(parents=True, exist_ok=True)
    files = page.files()
    files["index.html"] = files["index.html"].replace("</h1>", f"</h1>\n  {MANUAL_LINK}")
    for name, text in files.items():
        (site / name).write_text(text, encoding="utf-8")
    (site / "first.json").write_text(answer(json.dumps(page.gallery()[0])), encoding="utf-8")
    for name in ("python.js", "worker.js", "licences.txt"):
        shutil.copy(HERE / name, site)
    with tempfile.TemporaryDirectory() as folder:
        _add_runtimes(site, Path(folder))
        _add_packages(site, Path(folder, "packages"))
        for name in ("compile.mjs", "bytecode.py"):
            shutil.copy(HERE / name, folder)
        subprocess.run(["node", "compile.mjs", site.resolve()], cwd=folder, check=True)


def _add_runtimes(site: Path, scratch: Path) -> None:
    for name in ("package.json", "package-lock.json"):
        shutil.copy(HERE / name, scratch)
    npm = shutil.which("npm") or sys.exit(
        "The site's Pyodide and Graphviz come by npm: install it."
    )
    subprocess.run([npm, "ci", "--silent", "--ignore-scripts"], cwd=scratch, check=True)
    for name in (*PYODIDE, "python_stdlib.zip"):
        # Some hosts, as nginx does, serve .mjs with a type that browsers refuse for a module.
        copy = site / "pyodide" / name.replace(".mjs", ".js")
        shutil.copy(scratch / "node_modules/pyodide" / name, copy)
    shutil.copy(scratch / "node_modules/@viz-js/viz/dist/viz.js", site)


def _add_packages(site: Path, packages: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    wheels = ["--only-binary=:all:", *PLATFORM, "--requirement", HERE / "wheels.txt"]
    # pip would hold the wheels to the version of the Python that runs it.
    subprocess.run([*pip, *wheels, "--ignore-requires-python", "--target", packages], check=True)
    shutil.copytree(Path(microgrid.__file__).parent, packages / "microgrid")
    shutil.copy(HERE / "in_browser.py", packages)
    shutil.copy(HERE.parent / "LICENSE", packages / "microgrid")
    with zipfile.ZipFile(site / "packages.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(packages.rglob("*")):
            name = path.relative_to(packages)
            is_unused = set(name.parts) & set(UNUSED) or any(map(name.match, UNUSED_FILES))
            if path.is_file() and (not is_unused or "licenses" in name.parts):
                archive.write(path, name)


if __name__ == "__main__":
    (folder,) = sys.argv[1:]
    build(Path(folder))
    print(f"The site is in {folder}. To try it: python3 -m http.server -b 127.0.0.1 -d {folder}")
