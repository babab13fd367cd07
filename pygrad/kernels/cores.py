"""How many cores this process should compute on, from what the system says of its CPUs."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator

#: Hyperthreads count only to reach this many threads. A small virtual machine has little else.
HYPERTHREAD_LIMIT = 4
#: A core with less of the fastest one's capacity is an efficiency core. Those of one kind differ
#: by a few percent.
MIN_CAPACITY_RATIO = 0.75


def usable_cores(root: str = "/") -> int:
    """Return the number of physical performance cores, within the affinity mask and the CPU quota.

    `root` is the folder that holds /proc and /sys.
    """
    physical, logical = _macos_counts() if sys.platform == "darwin" else _linux_counts(root)
    return min([max(1, physical, min(logical, HYPERTHREAD_LIMIT)), *_quotas(root)])


def _macos_counts() -> tuple[int, int]:
    """Return the number of performance cores, and of their hyperthreads."""
    kind = "hw.perflevel0" if _sysctl("hw.nperflevels") else "hw"  # before macOS 12, there are none
    return _sysctl(f"{kind}.physicalcpu"), _sysctl(f"{kind}.logicalcpu")


def _sysctl(name: str) -> int:
    """Return one of the kernel's integers, or 0 if it has none of that name."""
    value = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    read = ctypes.CDLL(None).sysctlbyname
    read(name.encode(), ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return value.value


def _linux_counts(root: str) -> tuple[int, int]:
    """Return the number of allowed performance cores, and of their allowed hyperthreads.

    Where there is no /sys, each CPU counts as a core.
    """
    has_mask = hasattr(os, "sched_getaffinity")
    cpus = os.sched_getaffinity(0) if has_mask else set(range(os.cpu_count() or 1))
    intel_performance_cpus = _cpu_list(_read(f"{root}/sys/devices/cpu_core/cpus"))
    unseen = cpus & intel_performance_cpus or set(cpus)
    cores = []  # (capacity, hyperthreads)
    while unseen:
        cpu = min(unseen)
        folder = f"{root}/sys/devices/system/cpu/cpu{cpu}"
        siblings = {cpu} | (unseen & _cpu_list(_read(f"{folder}/topology/thread_siblings_list")))
        cores.append((_number(_read(f"{folder}/cpu_capacity")), len(siblings)))
        unseen -= siblings
    least = MIN_CAPACITY_RATIO * max(capacity for capacity, _ in cores)
    fast = [hyperthreads for capacity, hyperthreads in cores if capacity >= least]
    return len(fast), sum(fast)


def _cpu_list(text: str) -> set[int]:
    """Return the CPUs in a list such as "0-3,8"."""
    spans = re.findall(r"(\d+)-?(\d*)", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _quotas(root: str) -> Iterator[int]:
    """Yield each CPU quota that applies to this process, in cores."""
    for folder, version in _cgroup_folders(root):
        if version == 2:
            quota, _, period = _read(f"{folder}/cpu.max").partition(" ")
        else:
            quota, period = (_read(f"{folder}/cpu.cfs_{x}_us") for x in ("quota", "period"))
        if _number(quota) and _number(period):  # "max" and -1 mean no quota
            yield math.ceil(int(quota) / int(period))


def _cgroup_folders(root: str) -> Iterator[tuple[str, int]]:
    """Yield the folders of this process's CPU cgroup and of those above it, with their version."""
    own = {}
    for controllers, path in re.findall(r"(?m)^\d+:(.*?):(.*)", _read(f"{root}/proc/self/cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            own[1 if controllers else 2] = path
    for line in _read(f"{root}/proc/self/mountinfo").split("\n"):
        is_version_1 = " - cgroup " in line and "cpu" in line.split(" ")[-1].split(",")
        version = 1 if is_version_1 else 2 if " - cgroup2 " in line else None
        if version is None:
            continue
        # A container may see only a branch of the tree: `top` is the cgroup that is mounted.
        top, folder = map(_unescape, line.split(" ")[3:5])
        yield f"{root}/{folder}", version
        below = os.path.relpath(own.get(version, top), top).split("/")
        if below[0] not in (".", ".."):
            for depth in range(1, len(below) + 1):
                yield "/".join([root, folder, *below[:depth]]), version


def _unescape(path: str) -> str:
    """Undo the octal escapes that mountinfo has for spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
