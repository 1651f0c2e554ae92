"""A reconstruction's report: one HTML page that needs no network and no scripts."""

from opkit.report.comparison import Comparison
from opkit.report.page import Report

__all__ = ["Comparison", "Report"]
