"""Writes the report as one HTML file, with no script and no external resource.

The command line imports this module at start-up, so Jinja2 and scikit-learn load only in
`write_report`.
"""

from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.files import has_signature, write_atomically
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.recognition.evaluation import Evaluation

_SIGNATURE = "<!doctype html><!-- edgeosr report -->"


def check_report_destination(output_path: Path) -> None:
    """Raise `InputError` if `output_path` exists and is not an earlier report."""
    if output_path.exists() and not has_signature(output_path, _SIGNATURE):
        raise InputError(
            f"{output_path} exists and is not an edgeosr report. Pass another path to --report."
        )


def write_report(
    output_path: Path, title: str, evaluation: Evaluation, preprocessing: Preprocessing
) -> None:
    """Write the report on `evaluation` to `output_path`, replacing only an earlier report."""
    from edgeosr.report.rendering import render_report

    check_report_destination(output_path)
    html = render_report(title, evaluation, preprocessing)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_text(_SIGNATURE + html, encoding="utf-8", errors="replace")
