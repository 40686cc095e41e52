"""Capping processes' memory, their page cache included, with a control group within our own."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

# The controller, the limit and the peak, in versions 1 and 2.
_NAMES = (
    ("memory", "memory.limit_in_bytes", "memory.max_usage_in_bytes"),
    ("", "memory.max", "memory.peak"),
)


@dataclass(frozen=True)
class MemoryLimit:
    peak_file: Path

    def enter(self) -> None:
        """What this process and its children allocate or read from now on counts."""
        for process in (psutil.Process(), *psutil.Process().children()):
            self.peak_file.with_name("cgroup.procs").write_text(str(process.pid))

    def peak(self) -> int:
        return int(self.peak_file.read_text())


@contextlib.contextmanager
def memory_limit(size: int) -> Iterator[MemoryLimit | None]:
    """None where the system does not allow it. Whoever entered must have exited by the end."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {name: path.lstrip("/") for _, name, path in (line.split(":", 2) for line in lines)}
    controller, limit_name, peak_name = _NAMES["memory" not in own]
    group = Path("/sys/fs/cgroup", controller, own.get(controller, ""), f"salient-{os.getpid()}")
    with contextlib.ExitStack() as cleanup:
        limit = None
        with contextlib.suppress(OSError):
            group.mkdir()
            cleanup.callback(group.rmdir)
            with (group / limit_name).open("r+") as file:
                file.write(str(size))
            limit = MemoryLimit(group / peak_name)
        yield limit
