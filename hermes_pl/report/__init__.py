"""A result as one offline page, and that page's figures for use in Python."""

from hermes_pl.report.document import page, write_script
from hermes_pl.report.figures import FIGURES, figure

__all__ = ["FIGURES", "figure", "page", "write_script"]
