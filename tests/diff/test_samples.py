"""Other people's real logs, where the shared folder that holds them is present."""

import json
import re
from pathlib import Path

import pytest

from compare.devices import rocm
from compare.diff.entries import read_entries
from compare.errors import InputError
from compare.logs.provider_times import provider_columns

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs ../shared/samples")


def kernels_of(entry):
    return [kernel for profile in entry.measurement.profiles[:1] for kernel in profile.kernels]


def test_gpu_logs():
    expected = json.loads((SAMPLES / "migraphx-gpu/expected.json").read_text())
    assert expected.keys() == {path.name for path in SAMPLES.glob("migraphx-gpu/*.txt")}
    for name, runs in expected.items():
        for entry, run in zip(read_entries(SAMPLES / "migraphx-gpu" / name), runs, strict=True):
            kernels = kernels_of(entry)
            assert entry.measurement.rounds[0].samples_ms == [run["total_ms"]]
            assert (entry.measurement.facts["rate"], entry.problem.get("batch")) == (
                run["rate"],
                run["batch"],
            )
            assert len({kernel.name for kernel in kernels}) == run["n_summary_rows"]
            assert sum(kernel.time_ms for kernel in kernels) == pytest.approx(run["sum_summary_ms"] or 0)
            for provider, time_ms in (run["gemm_ms_by_provider"] or {}).items():
                assert provider_columns(kernels)[f"{provider}_ms"] == pytest.approx(time_ms)


def test_ref_logs():
    paths = list(SAMPLES.glob("migraphx-ref/*.txt"))
    assert paths
    for path in paths:
        text = path.read_text()
        total = re.search(r"^Total time: (\S+)ms", text, re.MULTILINE)
        if total is None:
            cause = re.search(r"(?:what\(\):  |error: |does not exist: )(.*[^:\n])", text)
            with pytest.raises(InputError, match=re.escape(cause[1]) if cause else None):
                read_entries(path)
            continue
        (entry,) = read_entries(path)
        assert entry.measurement.rounds[0].samples_ms == [float(total[1])], path
        if "Summary:" in text:
            timed = re.findall(r"= (\S+?)[(\[ ].*: ([\d.e-]+)ms, \d+%", text.partition("Summary:")[0])
            kernels = kernels_of(entry)
            all_ms = sum(float(ms) for name, ms in timed if name != "if")
            gemm_ms = sum(float(ms) for ms in re.findall(r"ref::(?:quant_)?dot\(.*: ([\d.e-]+)ms", text))
            assert sum(k.time_ms for k in kernels if k.category == "gemm") == pytest.approx(
                gemm_ms, rel=1e-4
            ), path
            assert sum(k.time_ms for k in kernels) == pytest.approx(all_ms, rel=1e-4), path


@pytest.mark.parametrize(
    ("name", "times_ms"),
    [
        ("ck_example_gemm_universal_streamk", [0.292022]),
        ("ckprofiler_batched_gemm_multi_d_rx6800xt", [58.0306]),
        ("ckprofiler_gemm_mi100", [1.1933]),
        ("hipblaslt_readme_three_runs", [0.0104, 0.0109, 0.0141]),
        ("hipblaslt_v600_gfx942", [0.02454]),
        ("rocblas_five_precisions", [102.694, 32.7052, 6.7053, 12.6673, 6.3365]),
    ],
)
def test_gemm_tools(name, times_ms):
    entries = read_entries(SAMPLES / f"gemm-tools/{name}.txt")
    assert [entry.measurement.rounds[0].samples_ms[0] for entry in entries] == pytest.approx(times_ms)


@pytest.mark.parametrize(
    ("name", "count", "sum_ms"),
    [
        ("rocprofv3_jacobi_kernel_stats.csv", 7, 1267.306899),
        ("rocprofv3_pytorch_kernel_stats.csv", 9, 95.395329),
        ("trtexec_googlenet_at_-1.json", 84, 277.965 / 12485 / 0.0115064),
        ("trtexec_googlenet_at_124.json", 80, 286.469 / 11955 / 0.0111638),
        ("trtexec_v8601_dumpprofile.txt", 28, 1.6105),
    ],
)
def test_profilers(name, count, sum_ms):
    (entry,) = read_entries(SAMPLES / "profilers" / name)
    assert not entry.measurement.rounds
    assert len(kernels_of(entry)) == count
    assert sum(kernel.time_ms for kernel in kernels_of(entry)) == pytest.approx(sum_ms, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "archs"),
    [
        ("gfx906_x8", ["gfx906"] * 8),
        ("gfx90a_x8", ["gfx90a"] * 8),
        ("gfx942_mi300x_x4", ["gfx942"] * 4),
        ("gfx1100_plus_igpu_gfx1036_cut", ["gfx1100", "gfx1036"]),
        ("gfx1100_w7800_generic_isa_cut", ["gfx1100"]),
    ],
)
def test_rocminfo(name, archs):
    path = SAMPLES / f"rocminfo/{name}.txt"
    assert [(gpu.arch, gpu.integrated) for gpu in rocm.gpus_in(path.read_text())] == [
        (a, a == "gfx1036") for a in archs
    ]
    with pytest.raises(InputError, match="no timings"):
        read_entries(path)
