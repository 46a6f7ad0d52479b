"""Settings of the site, which `make docs` builds."""

import ncl

project, release = "ncl", ncl.__version__
extensions = ["myst_parser"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
html_theme, html_title = "furo", "ncl"
html_show_copyright = False
