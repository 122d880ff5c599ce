import pytest
from saved_logs import rocblas_log

from compare.errors import InputError

LT_HEADER = "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,hipblaslt-GB/s,us"
CK_SIZES = (
    "a_m_k: dim 2, lengths {64, 256}, strides {256, 1}\nb_k_n: dim 2, lengths {256, 128}, strides {1, 256}\n"
)
CK_SEARCH = (
    f"{CK_SIZES}found 3 instances\nPerf:       0.5 ms, 1 TFlops, 2 GB/s, Xdl<256, 128>, KBatch 1\n"
    "Xdl<64, 64> does not support this problem\nPerf:      0.25 ms, 2 TFlops, 4 GB/s, Xdl<128, 128>, KBatch 1\n"
)
CK_BEST = (
    "Best Perf for datatype = f16 ALayout =  RowMajor BLayout =  ColumnMajor M = 64 N = 128 K = 256 "
    "StrideA = 256 StrideB = 256 StrideC = 128 KBatch = 1 : {} ms, 2 TFlops, 4 GB/s, Xdl<128, 128>\n"
)


def solution(index, us):
    values = f"T,N,2,64,128,256,bf16_r,{8389 / us:g},20,{us}"
    return f"[{index}]:{LT_HEADER}\n    {values}\n    --kernel name:    Cijk_{index}\n"


def test_rocblas_columns_are_read_by_name_behind_any_prefix(read):
    log = "".join(f"12:00:01 {line}\n" for line in rocblas_log((64, 250), (64, 260), (32, 10)).splitlines())
    first, second = read("rocblas-bench INFO: lda < min_lda, set lda = 64\n" + log)
    assert (first.problem, first.variant) == ({"b": 1, "m": 64, "n": 128, "k": 256}, "NT")
    assert [round_.samples_ms for round_ in first.measurement.rounds] == [[0.25], [0.26]]
    assert second.problem["m"] == 32


def test_unlike_times_of_an_unstated_type_are_not_pooled(read):
    assert len(read(rocblas_log((64, 100), (64, 200)))) == 2
    typed = "rocblas-bench -f gemm -r f16_r -m 64\n"
    (entry,) = read(typed + rocblas_log((64, 100)) + typed + rocblas_log((64, 200)))
    assert entry.problem["precision"] == "fp16"


@pytest.mark.parametrize("ending", ["Winner: \n" + solution(1, 20), ""])
def test_hipblaslt_rivals_are_not_samples(read, ending):
    search = solution(0, 30) + solution(1, 20) + solution(2, 25) + ending
    (entry,) = read("Device ID 0 : AMD Instinct gfx942:sramecc+\n" + search + search)
    assert [round_.samples_ms for round_ in entry.measurement.rounds] == [[0.02], [0.02]]
    assert (entry.measurement.facts["kernel"], entry.measurement.facts["device"]) == ("Cijk_1", "gfx942")
    assert entry.problem == {"b": 2, "m": 64, "n": 128, "k": 256, "precision": "bf16"}


def test_a_failed_check_is_wrong(read):
    (hipblaslt,) = read(f"[0]:{LT_HEADER},atol,rtol\n  T,N,1,64,64,64,f16_r,100,20,5,failed,failed\n")
    (ck,) = read(CK_SEARCH + "Error: Incorrect results! out[0] != ref[0]\n" + CK_BEST.format(0.25))
    assert hipblaslt.measurement.status == ck.measurement.status == "wrong"


def test_ck_gives_its_best_line(read):
    (entry,) = read(CK_SEARCH + CK_BEST.format(0.26))
    assert entry.measurement.rounds[0].samples_ms == [0.26]
    assert entry.problem == {"b": 1, "m": 64, "n": 128, "k": 256, "precision": "fp16"}
    assert entry.measurement.facts["kernel"] == "Xdl<128, 128>"


def test_a_ck_search_that_is_cut_off_has_no_total_but_an_example_has(figures):
    totals, kernels, notes = figures(CK_SEARCH)
    assert (totals, kernels) == ([], {"gemm": 0.25})
    assert "cut off" in notes
    assert figures((CK_SIZES + "Perf: 0.3 ms, 1 TFlops, 2 GB/s, Xdl<a, b> BlkSize: 256\n") * 2)[0] == [
        0.3,
        0.3,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hipBLASLt version: 900\nerror: NO solution found! at file:1\n", "NO solution found"),
        (rocblas_log((64, 250))[:-14], "cut off"),
        (rocblas_log((64, 2500))[:-3], "cut off"),
        (rocblas_log((64, 0)), "reported 0 us"),
        (CK_SIZES + CK_BEST.format(0), "no CK instance"),
        (CK_SIZES + "Xdl<64, 64> does not support this problem\n", "no CK instance"),
    ],
)
def test_failures(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
