"""Writing a file atomically, so that a failure cannot damage an existing one."""

import os
import secrets
import shutil
from pathlib import Path

StrPath = str | os.PathLike[str]


def write_whole(path: StrPath, content: bytes) -> Path:
    """Write a file in one step, so that a failure leaves the old one whole. Return its path."""
    target = Path(path).expanduser()
    real = target.resolve()  # write through a link, not over it
    draft = real.with_name(f".microgrid-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        if real.is_file():
            shutil.copymode(real, draft)
        draft.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        if draft.exists():
            draft.unlink()
    return target
