import os

import skpca_robust

project = "skpca_robust"
release = skpca_robust.__version__
copyright = "2026, the skpca_robust developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
default_role = "literal"
autodoc_typehints = "none"
templates_path = ["_templates"]
numpydoc_show_class_members = False
# Two examples need the real data, and are shown without their output otherwise.
has_data = bool(os.environ.get("SKPCA_ROBUST_DATA"))
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": "plot_" if has_data else "plot_(?!private_credit|phishing)",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}
html_theme = "pydata_sphinx_theme"
html_title = project
html_sidebars = {"**": ["manual-nav"]}
html_static_path = ["_static"]
html_css_files = ["wide.css"]
html_theme_options = {"navbar_center": []}
