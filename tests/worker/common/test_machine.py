"""A cgroup's limits count, also those of its parents."""

import os

import pytest

from worker.common.machine import cores, memory_limit


@pytest.fixture(params=[1, 2])
def version(request, tmp_path):
    groups, mount = {1: ("3:cpu,memory:", "cgroup x rw,cpu,memory"), 2: ("0::", "cgroup2 cgroup2 rw")}[request.param]
    (tmp_path / "cgroup").write_text(f"{groups}/job/step\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:26 / {tmp_path}/fs rw shared:4 - {mount}\n")
    (tmp_path / "fs/job/step").mkdir(parents=True)
    return request.param


def test_the_tightest_memory_limit_counts(tmp_path, version):
    file = "memory.max" if version == 2 else "memory.limit_in_bytes"
    (tmp_path / "fs/job/step" / file).write_text("max\n")
    assert memory_limit(tmp_path) > 10**9
    (tmp_path / "fs/job" / file).write_text("123456\n")
    assert memory_limit(tmp_path) == 123456


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (250_000, 3), (1000, 1), (10**8, 64)])
def test_a_quota_of_time_counts_as_cores(tmp_path, monkeypatch, version, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    v1, v2 = {"cpu.cfs_quota_us": quota or -1, "cpu.cfs_period_us": 100_000}, {"cpu.max": f"{quota or 'max'} 100000"}
    for name, text in (v1 if version == 1 else v2).items():
        (tmp_path / "fs/job" / name).write_text(f"{text}\n")
    assert cores(tmp_path) == expected
