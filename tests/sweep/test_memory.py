"""Memory limits, read from imitations of /proc/self and /sys/fs/cgroup."""

import concurrent.futures
import sys

import joblib
import pytest

from iidlp.sweep.run import memory, workers
from iidlp.sweep.run.devices import Placement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

V1, UNLIMITED = "memory.limit_in_bytes", 2**63 - 4096


@pytest.mark.parametrize(
    ("groups", "version", "root", "limits"),
    [
        ("0::/", "cgroup2", "/", {"memory.max": 700, "memory.high": "max"}),
        ("0::/job/step", "cgroup2", "/", {"job/memory.max": 700, "job/step/memory.max": "max"}),
        (
            "0::/a/b",
            "cgroup2",
            "/",
            {"a/memory.max": 900, "a/b/memory.high": 700, "c/memory.max": 5},
        ),
        ("5:cpu:/c\n4:memory:/a/b\n0::/", "cgroup", "/", {f"a/{V1}": 700, f"c/{V1}": 5}),
        ("4:memory:/docker/x", "cgroup", "/docker/x", {V1: 700}),
        ("4:cpu,memory:/docker/x/job", "cgroup", "/docker/x", {V1: UNLIMITED, f"job/{V1}": 700}),
    ],
)
def test_the_tightest_group_around_the_process_sets_the_limit(
    tmp_path, groups, version, root, limits
):
    (tmp_path / "cgroup").write_text(groups + "\n")
    (tmp_path / "mountinfo").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
        f"2 1 0:9 {root} {tmp_path}/groups rw shared:4 - {version} {version} rw\n"
    )
    for name, value in limits.items():
        (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    assert memory.limit(tmp_path) == 700


def test_without_groups_the_limit_is_the_machine_s_memory(tmp_path):
    with open("/proc/meminfo") as file:  # noqa: PTH123
        assert memory.limit(tmp_path) == 1024 * int(file.readline().split()[1])


@pytest.mark.parametrize(
    ("gibibytes", "count", "processes"), [(0.25, 1, False), (4, 8, False), (128, 64, True)]
)
def test_the_workers_fit_in_the_limit(monkeypatch, gibibytes, count, processes):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(memory, "limit", lambda: int(gibibytes * 2**30))
    assert (Placement().workers, Placement(jobs=3).workers) == (count, 3)
    with workers.start(count, batches=10_000) as pool:
        assert isinstance(pool, concurrent.futures.ProcessPoolExecutor) == processes
