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
