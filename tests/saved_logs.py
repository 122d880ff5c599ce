"""Logs in other tools' formats, with made-up figures, for tests of the readers."""

ROWS = (("gpu::gemm", 6.0, 12), ("gpu::code_object::add_kernel", 2.5, 24), ("@param", 9.5e-05, 2))


def perf_report(total=8.0, rows=ROWS, batch=1):
    summary = "".join(f"{name}: {ms:g}ms / {calls} = {ms / calls:g}ms, 9%\n" for name, ms, calls in rows)
    return (
        f"Summary:\n{summary}\nBatch size: {batch}\nRate: {1000 * batch / total:g} inferences/sec\n"
        f"Total time: {total:g}ms (Min: 1ms, Max: 99ms, Mean: 50ms, Median: 51ms)\n"
        "Percentiles (90%, 95%, 99%): (60ms, 70ms, 80ms)\n"
        f"Total instructions time: {sum(ms for _, ms, _ in rows):g}ms\n"
        "Overhead time: 0.01ms, -0.5ms\nOverhead: 0%, -6%\n"
    )


def perf_log(total=8.0, rows=ROWS, batch=1, flags="--fp16", listing="", audit=""):
    command = f"/opt/rocm/bin/migraphx-driver perf net.onnx --batch {batch} {flags}"
    return (
        f"Running [ MIGraphX Version: 2.15.0.abc ]: {command}\n[2026-01-02 03:04:05]\nReading: net.onnx\n"
        "Compiling ... \ndead_code_elimination: 0.5ms\nBenchmarking gpu::ck_gemm: 3 configs\n"
        f"Running performance report ... \nx = @param:x -> half_type, {{{batch}, 8}}, {{8, 1}}: 9.5e-05ms, 1%\n"
        f"{listing}@9 = @return(@8)\n{perf_report(total, rows, batch)}{audit}"
        f"[ MIGraphX Version: 2.15.0.abc ] Complete(1.5s): {command}\n"
    )


def rocblas_log(*runs):
    """Each run is (m, microseconds)."""
    header = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us"
    return "".join(
        f"{header}\nN,T,{m},128,256,1,64,0,64,64, {2 * m * 128 * 256 / (us or 1) / 1e3:g}, {us}\n"
        for m, us in runs
    )
