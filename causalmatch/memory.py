"""How much more memory this process may take."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def free_bytes() -> int:
    """The least that the machine, `ulimit` and a container's or a job's limit leave."""
    return max(0, min([psutil.virtual_memory().available, *_left_by_ulimit(), *_left_by_groups()]))


def _left_by_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        for kind, usage in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - getattr(process.memory_info(), usage)


def _left_by_groups() -> Iterator[int]:
    for file in _limit_files(MEMBERSHIP, GROUPS):
        # Version 2 writes "max" for no limit. Cached files don't count as used, since they make way.
        with suppress(OSError, ValueError):
            limit, usage = int(file.read_text()), file.with_name("memory.stat").read_text()
            yield limit - sum(
                map(int, re.findall(r"^(?:anon|shmem|total_rss|total_shmem) (\d+)", usage, re.M))
            )


@cache
def _limit_files(membership: Path, groups: Path) -> list[Path]:
    """Those of this process's control group and of the groups above it, in either version of cgroups."""
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            inner = Path(group.lstrip("/"))
            files += [groups / controller / folder / name for folder in (inner, *inner.parents)]
    return files
