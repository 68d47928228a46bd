import pytest

from a3c_trainer.errors import UsageError
from a3c_trainer.system import machine


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "2000000000", "memory.stat": "anon 5\nfile 9"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000000000",
            "memory/memory.stat": "total_rss 5",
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
    with pytest.raises(UsageError, match="enough for 3"):
        machine.require_memory(8)
