"""The default number of threads, on mock trees of /sys and /proc."""

import os
from types import SimpleNamespace

import pytest

from pygrad.kernels import cores


@pytest.fixture
def count(tmp_path, monkeypatch):
    def count(files, allowed):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="linux"))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        return cores.usable_cores(str(tmp_path))

    return count


def each_cpu(name, values):
    return {f"sys/devices/system/cpu/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


def siblings(lists):
    return each_cpu("topology/thread_siblings_list", lists)


SERVER = siblings([f"{cpu % 16},{cpu % 16 + 16}" for cpu in range(32)])
HYBRID = {
    **siblings([f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}" for cpu in range(12)] + [*range(12, 20)]),
    "sys/devices/cpu_core/cpus": "0-11",
}
BIG_LITTLE = each_cpu("cpu_capacity", [414] * 4 + [870, 870, 1024])


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({}, range(24), 24),
        (SERVER, range(32), 16),
        (SERVER, range(8), 8),
        (SERVER, [*range(6), *range(16, 22)], 6),
        (SERVER, [0, 1, 2, 16, 17, 18], 4),
        (SERVER, [3, 19], 2),  # as a virtual machine with two vCPUs
        (SERVER, [19], 1),
        (HYBRID, range(20), 6),
        (HYBRID, range(12, 20), 8),
        (BIG_LITTLE, range(7), 3),
        (BIG_LITTLE, range(4), 4),
        (siblings(["", "none"]) | each_cpu("cpu_capacity", ["", "?"]), range(2), 2),
    ],
)
def test_performance_cores_in_the_mask_count_once(count, files, allowed, expected):
    assert count(files, allowed) == expected


def version_1(own, quotas, top="/"):
    files = {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{own}\n0::/",
        "proc/self/mountinfo": "30 1 0:1 / /set rw - cgroup cgroup rw,cpuset\n"
        f"31 1 0:2 {top} /groups/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct",
    }
    for folder, quota in quotas.items():
        files[f"groups/cpu,cpuacct/{folder}/cpu.cfs_quota_us"] = quota
        files[f"groups/cpu,cpuacct/{folder}/cpu.cfs_period_us"] = 1000
    return files


def version_2(own, quotas, top="/"):
    return {
        "proc/self/cgroup": f"0::{own}",
        "proc/self/mountinfo": f"31 1 0:2 {top} /groups rw - cgroup2 cgroup2 rw",
        **{f"groups/{x}/cpu.max": f"{'max' if n < 0 else n} 1000" for x, n in quotas.items()},
    }


@pytest.mark.parametrize("tree", [version_1, version_2])
@pytest.mark.parametrize(
    ("own", "top", "quotas", "expected"),
    [
        ("/", "/", {".": -1}, 16),
        ("/", "/", {".": 500}, 1),
        ("/", "/", {".": 99_000}, 16),
        ("/jobs/mine", "/", {".": -1, "jobs": 6000, "jobs/mine": 2500}, 3),
        ("/jobs/mine", "/", {"jobs": 2000, "jobs/mine": -1}, 2),
        ("/jobs/mine", "/", {"jobs/yours": 1000, "other": 1000, "jobs/mine/child": 1000}, 16),
        ("/docker/abc", "/docker/abc", {".": 5000}, 5),
        ("/docker/abc/job", "/docker/abc", {".": 5000, "job": 2000}, 2),
        (r"/a\x2db c/job:1", r"/a\134x2db\040c", {"job:1": 2000}, 2),
    ],
)
def test_the_least_quota_above_the_process_limits_it(count, tree, own, top, quotas, expected):
    assert count(SERVER | tree(own, quotas, top), range(32)) == expected


@pytest.mark.parametrize(
    ("levels", "expected"),
    [({"nperflevels": 2, "perflevel0.physicalcpu": 6, "perflevel0.logicalcpu": 6}, 6), ({}, 10)],
)
def test_macos_is_asked_for_its_performance_cores(tmp_path, monkeypatch, levels, expected):
    values = {"physicalcpu": 10, "logicalcpu": 20} | levels

    def sysctlbyname(name, value, *_):
        if (key := name.decode().removeprefix("hw.")) in values:
            value[0] = values[key]

    monkeypatch.setattr(cores, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(cores.ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert cores.usable_cores(str(tmp_path)) == expected
