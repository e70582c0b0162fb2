"""Sphinx's settings for `make docs`."""

import microgrid

project, release = "microgrid", microgrid.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["README.md"]  # index.rst includes it
default_role = "literal"

myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"

html_theme = "furo"
html_title = f"microgrid {release}"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["manual.css"], ["manual.css"]


def setup(app):
    app.connect("autodoc-skip-member", _is_numpys)


def _is_numpys(app, what, name, member, skip, options):
    """Some of an Array's methods are NumPy's own functions, which have their own manual."""
    return getattr(member, "__module__", None) == "numpy" or None
