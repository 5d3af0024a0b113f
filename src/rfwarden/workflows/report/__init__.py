"""Self-contained HTML reports of a scan and of an evaluation."""

from rfwarden.workflows.report.evaluation_page import write_evaluation_report
from rfwarden.workflows.report.page import check_report_target
from rfwarden.workflows.report.scan_page import reporting, write_scan_report

__all__ = ["check_report_target", "reporting", "write_evaluation_report", "write_scan_report"]
