"""JupyterLab opens on the index, and serves the whole project so that links reach the manual."""

from pathlib import Path

here = Path(__file__).resolve().parent
config = get_config()  # noqa: F821 (Jupyter supplies it)
config.ServerApp.root_dir = str(here.parent.parent)
config.LabApp.default_url = "/lab/tree/notebooks/README.md"
config.LabApp.app_settings_dir = str(here)  # overrides.json shows Markdown as a page
