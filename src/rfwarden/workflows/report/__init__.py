"""Self-contained HTML reports of a scan and of an evaluation."""

from rfwarden.workflows.report.evaluation import write_evaluation_report
from rfwarden.workflows.report.page import check_report_target
from rfwarden.workflows.report.scan import reporting, write_scan_report

__all__ = ["check_report_target", "reporting", "write_evaluation_report", "write_scan_report"]
