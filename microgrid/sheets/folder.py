"""Saving a sheet's files in a folder, without overwriting anything that the user wrote."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from microgrid.files import StrPath, write_whole
from microgrid.formula.errors import some

RECORD = ".microgrid-sheet"  # a line for each file that was written: its SHA-256, then its name


def write_folder(path: StrPath, files: Mapping[str, bytes]) -> Path:
    """Write files to a folder, replacing those of an earlier call. Return the folder.

    If that would replace or remove a file that the user wrote or edited, raise FileExistsError and
    write nothing.
    """
    folder = Path(path).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / RECORD
    earlier = set(record.read_text("utf-8").splitlines()) if record.exists() else set()
    lines = {_line(name, content) for name, content in files.items()}
    ours = earlier | lines
    names = {line.partition("  ")[2] for line in ours}
    present = sorted(file for file in folder.iterdir() if file.name in names)
    if others := [x.name for x in present if _line(x.name, x.read_bytes()) not in ours]:
        raise FileExistsError(
            f"nothing was saved, since {folder} holds {some(others)}, which you wrote or edited: "
            "move what you want to keep, or save in another folder"
        )
    _note(record, ours)  # so that a save that is cut short can be repeated
    for name, content in files.items():
        write_whole(folder / name, content)
    for file in present:
        if file.name not in files:
            file.unlink()
    _note(record, lines)
    return folder


def _line(name: str, content: bytes) -> str:
    """Return the line that records a file: its SHA-256, and then its name."""
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _note(record: Path, lines: Iterable[str]) -> None:
    """Write the record of which files in the folder are microgrid's."""
    write_whole(record, "".join(f"{line}\n" for line in sorted(lines)).encode())
