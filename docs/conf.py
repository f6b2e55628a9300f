"""Sphinx's settings for the site that `make docs` builds: the manual's pages, and the reference in reference/.

The C++ reference comes from the headers' comments through Doxygen and Breathe, and the Python reference from the
package's sources and stubs through AutoAPI. Nothing is compiled or imported.
"""

import re
import subprocess
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent
HEADERS = DOCS.parent / "include/heddle"

project = "heddle"
extensions = ["autoapi.extension", "breathe", "myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = "heddle"
html_show_copyright = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]
default_role = "code"
myst_heading_anchors = 3
# Pages link to folders of the source, which are not on the site, and the package imports its compiled module.
suppress_warnings = ["myst.xref_missing", "autoapi.python_import_resolution"]

# Each page of the C++ reference is a Doxygen project of its own, made of these files and folders.
CPP_PAGES = {
    "operations": [path for path in HEADERS.iterdir() if path.suffix == ".hpp"],
    "kernels": [HEADERS / "launch_gemm.cuh", HEADERS / "kernel"],
    "tile": [HEADERS / "tile"],
    "layout": [HEADERS / "layout"],
    "atom": [HEADERS / "atom"],
    "solve": [HEADERS / "solve"],
    "ptx": [HEADERS / "ptx/tma.cuh"],
}
cpp_id_attributes = ["__device__"]
cpp_maximum_signature_line_length = python_maximum_signature_line_length = 100
breathe_domain_by_extension = {"hpp": "cpp", "cuh": "cpp"}
breathe_show_include = False

autoapi_dirs = [str(DOCS.parent / "python/heddle")]
autoapi_root = "reference/python"
autoapi_options = ["members", "undoc-members", "imported-members", "show-module-summary"]
autoapi_member_order = "groupwise"
autoapi_add_toctree_entry = False


def run_doxygen(app: Any) -> None:
    for page, inputs in CPP_PAGES.items():
        folder = Path(app.doctreedir) / "doxygen" / page
        folder.mkdir(parents=True, exist_ok=True)
        quoted = " ".join(f'"{path}"' for path in sorted(inputs))
        settings = f'{(DOCS / "Doxyfile").read_text()}INPUT = {quoted}\nXML_OUTPUT = "{folder}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, check=True)
        app.config.breathe_projects[page] = str(folder)


def keep_columns(_app: Any, _what: str, _name: str, _object: object, _options: object, lines: list[str]) -> None:
    """Shows a docstring's paragraph as it is typed if it has aligned columns, which markup would run together."""
    paragraphs = "\n".join(lines).split("\n\n")
    shown = [
        "::\n\n" + re.sub("(?m)^", "    ", each) if re.match(r"\S+(, \S+)*  +\S", each) else each for each in paragraphs
    ]
    lines[:] = "\n\n".join(shown).split("\n")


def setup(app: Any) -> None:
    app.connect("builder-inited", run_doxygen)
    app.connect("autodoc-process-docstring", keep_columns)
