"""Self-contained HTML reports, and the plots of a training run.

`scan` and `evaluation` each write a page through `page`. `spectrogram` draws a scan's pictures, and `contrast` says how
an unknown emitter differs from its nearest class. `rounds` plots a training run. The journal's page has its template
here, and its code in `live.history_report`.
"""

from rfwarden.workflows.report.evaluation import write_evaluation_report
from rfwarden.workflows.report.page import check_report_target
from rfwarden.workflows.report.scan import reporting, write_scan_report

__all__ = ["check_report_target", "reporting", "write_evaluation_report", "write_scan_report"]
