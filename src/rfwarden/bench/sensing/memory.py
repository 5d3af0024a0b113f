"""What a scan or a live sensor takes, which is several processes."""

import psutil


def family_mb(process: psutil.Process) -> int:
    """The process and all its descendants, with shared pages counted once."""
    return round(sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))) / 1e6)
