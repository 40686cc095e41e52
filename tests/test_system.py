import pytest

from salient import _system


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def describe(own, files, cores=64, launchers=0):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(_system, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(_system, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(_system, "usable_cores", lambda: list(range(cores)))
        monkeypatch.setattr(_system, "_launchers_cores", lambda: launchers)
        monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)

    return describe


@pytest.mark.parametrize(
    ("own", "files", "threads"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/job/step\n", {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 1\n"}, 3),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_threads_follow_the_cgroup_quota(machine, own, files, threads):
    machine(own, files)
    assert _system.default_threads() == threads


def test_cores_and_memory_are_divided_among_local_ranks(machine, monkeypatch):
    machine("0::/\n", {"memory.max": "4000\n"}, cores=12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert _system.default_threads() == 3
    monkeypatch.setattr(_system, "total_memory", _system.total_memory.__wrapped__)
    assert _system.memory_share() == 1000


@pytest.mark.parametrize(("bound_to", "threads"), [(48, 12), (24, 12), (12, 12), (2, 2)])
def test_a_bound_rank_keeps_its_own_cores(machine, monkeypatch, bound_to, threads):
    machine("0::/\n", {}, cores=bound_to, launchers=48)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert _system.default_threads() == threads
