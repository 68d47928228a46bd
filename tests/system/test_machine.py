import sys

import pytest

from a3c_trainer.errors import UsageError
from a3c_trainer.system import inheritance, machine


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "2000000000", "memory.stat": "anon 5\nfile 9"},
        {
            "cpu.max": "50000 100000",
            "memory.max": "max",
            "a/memory.high": "2000000000",
            "a/memory.stat": "anon 2\nfile 9\nshmem 3",
        },
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000000000",
            "memory/memory.stat": "shmem 1\ntotal_rss 4\ntotal_shmem 1",
        },
    ],
)
def test_limits_follow_the_control_group(tmp_path, monkeypatch, files):
    for name, text in {**files, "own": "0::/a/b\n1:cpu:/a\n2:memory:/a"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.usable_cpus(), machine.free_memory()) == (1, 1_999_999_995)
    with pytest.raises(UsageError, match=f"enough for {9 if sys.platform == 'linux' else 2} "):
        machine.require_memory(10)


def test_what_a_pane_cannot_inherit_is_named(monkeypatch):
    monkeypatch.setattr(inheritance, "losses", [])
    with monkeypatch.context() as caller:
        caller.setattr(machine, "memory_limit", lambda: 12345)
        monkeypatch.setenv(inheritance.VARIABLE, inheritance.bequest())
    inheritance.adopt()
    monkeypatch.setattr(machine, "cpu_quota", lambda: 77)  # What it changes later is no loss.
    [loss] = inheritance.losses
    assert "control group" in loss and "-m nohup" in loss
