"""How many cores this process can keep busy."""

import math
import os


def usable_cores(cgroups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """Return the cores in the affinity mask, or the container's CPU quota if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1]
    own = next((line[3:] for line in _words(membership) if line.startswith("0::")), "/")
    parts = own.strip("/").split("/")
    quotas = [_words(cgroups, *parts[:depth], "cpu.max") for depth in range(len(parts) + 1)]
    quotas.append(
        _words(cgroups, "cpu/cpu.cfs_quota_us") + _words(cgroups, "cpu/cpu.cfs_period_us")
    )
    for quota in quotas:
        if len(quota) == 2 and quota[0].isdecimal():  # "max" and -1 mean no quota
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path), encoding="utf-8") as file:
            return file.read().split()
    except OSError:
        return []
