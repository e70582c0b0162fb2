"""Pointing Graphviz to the font that comes with matplotlib, and warning of missing characters."""

import html
import importlib.util
import os
import sys
import warnings
from pathlib import Path

OUR_OWN = frozenset("₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾−×÷·…∂∞′√Σδσ→⊞›ᵀ⋮\u00a0")  # DejaVu Sans has them all


def _bundled() -> list[Path]:
    """Return the folder of matplotlib's fonts in a list, which is empty without matplotlib."""
    spec = importlib.util.find_spec("matplotlib")  # finding it is quick, importing it is not
    folders = (spec and spec.submodule_search_locations) or ()
    return [Path(folder, "mpl-data", "fonts", "ttf") for folder in folders]


def environment(folder: Path) -> dict[str, str]:
    """Write a Fontconfig file in `folder`, and return the variables that point Graphviz to it.

    The file adds matplotlib's fonts to the system's.
    """
    system = os.environ.get("FONTCONFIG_FILE", "/etc/fonts/fonts.conf")
    path = folder / "fonts.conf"
    path.write_text(
        f'<fontconfig><include ignore_missing="yes">{html.escape(system)}</include>'
        + "".join(f"<dir>{html.escape(str(fonts))}</dir>" for fonts in _bundled())
        + '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>',
        encoding="utf-8",
    )
    variables = {"FONTCONFIG_FILE": str(path)}
    if sys.platform == "win32":
        variables["PANGOCAIRO_BACKEND"] = "fc"  # or Pango asks Windows, and ignores that file
    return variables


def warn_of_missing(text: str) -> None:
    """Warn if `text` has characters that a PNG, PDF or GIF would show as empty boxes."""
    missing = {c for c in text if not c.isascii()} - OUR_OWN
    if not missing:
        return
    from matplotlib import font_manager, ft2font

    bundled = [path for folder in _bundled() for path in folder.glob("DejaVu*.ttf")]
    for path in [*bundled, *font_manager.findSystemFonts()]:
        try:
            font = ft2font.FT2Font(str(path))
        except (OSError, RuntimeError):
            continue  # Graphviz cannot use a broken font either
        missing = {c for c in missing if not font.get_char_index(ord(c))}
        if not missing:
            return
    warnings.warn(
        f"no installed font has {' '.join(sorted(missing))}, so png, pdf and gif show boxes in "
        "their place. Install a font that does (such as Noto), or save as svg",
        stacklevel=3,
    )
