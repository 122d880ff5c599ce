import pytest

from compare import privacy
from compare.devices import machine
from compare.files import cgroup
from compare.files.memory import free_memory_bytes
from compare.measure.spec import parse_spec, thread_count, threads_of


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    monkeypatch.setattr(cgroup, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "usable_cores", lambda: 64)
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 32)
    return write


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "450000 100000", "pod/job/cpu.max": "800000 100000"}, 4),
        (
            "2:cpu,cpuacct:/hosts/path",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 32),
    ],
)
def test_threads_stay_within_the_quota(groups, membership, files, threads):
    groups(membership, files)
    assert machine.Machine().threads == threads


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/pod/job", "pod", ("max", "current", "inactive_file")),
        ("4:memory:/job", "memory/job", ("limit_in_bytes", "usage_in_bytes", "total_inactive_file")),
    ],
)
def test_memory_stays_within_any_groups_limit(groups, membership, folder, names):
    contents = {names[0]: "9000", names[1]: "5000", "stat": f"{names[2]} 300"}
    groups(membership, {f"{folder}/memory.{name}": text for name, text in contents.items()})
    assert free_memory_bytes() == 4300


def test_only_a_sides_own_keys_change_its_threads_or_its_fp32(groups, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    texts = ("torch", "torch,threads=3", "torch,env.OMP_NUM_THREADS=2")
    specs = [parse_spec(text, (), {"threads": thread_count}) for text in texts]
    assert [threads_of(spec, machine.Machine()) for spec in specs] == [32, 3, 2]
    assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" not in privacy.inherited_variables()
