"""What processes cost, as the kernel counts it."""

import os
import time
from collections.abc import Iterable
from pathlib import Path


def total(pids: Iterable[int], file: str, field: str) -> int:
    """A process that has ended meanwhile counts for nothing."""
    found = 0
    for pid in pids:
        try:
            lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue
        found += sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
    return found


def proportional_mib(pids: Iterable[int]) -> float:
    return total(pids, "smaps_rollup", "Pss") / 1024


def peak_resident_mib(pids: Iterable[int]) -> float:
    return total(pids, "status", "VmHWM") / 1024


def written_kib(pids: Iterable[int]) -> float:
    return total(pids, "io", "write_bytes") / 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    """With that of the children which they have reaped."""
    seconds = 0.0
    for pid in pids:
        # The id that clock_getcpuclockid gives. Ticks are too coarse for a process that mostly sleeps.
        seconds += time.clock_gettime(~pid << 3 | 2)
        children_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        seconds += sum(map(int, children_ticks)) / os.sysconf("SC_CLK_TCK")
    return seconds
