import json

import pytest

from compare.errors import InputError
from compare.history.importers.saved_files import read_history_file


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "saved").write_text(json.dumps(data))
        return {r.series.case: r.time_ms or r.status for r in read_history_file(tmp_path / "saved")}

    return read


def test_google_benchmark_with_only_statistics_an_error_and_a_skip(read):
    benchmarks = [
        *(
            {"name": f"sort/8_{kind}", "real_time": ns}
            for kind, ns in (("mean", 9e6), ("median", 2e6), ("cv", 1))
        ),
        {"name": "sort_BigO", "real_coefficient": 3},
        {
            "name": "scan",
            "run_type": "iteration",
            "real_time": 0,
            "error_occurred": True,
            "error_message": "no",
        },
        {"name": "fold", "run_type": "iteration", "real_time": 0, "skipped": True},
    ]
    found = read({"context": {"date": "2016/03/17-18:40:25"}, "benchmarks": benchmarks})
    assert found == {"sort/8": 2.0, "scan": "failed"}


def test_data_js_turns_rates_into_times_keeps_suites_apart_and_names_what_is_no_time(read, capsys):
    def suite(*benches):
        listed = [dict(zip(("name", "value", "unit"), bench, strict=True)) for bench in benches]
        return [{"commit": {"id": "1"}, "date": 1772323200000, "benches": listed}]

    suites = {"Linux": suite(("load", 250, "iter/sec"), ("size", 9, "MB")), "Mac": suite(("load", 3, "ms"))}
    assert read({"entries": suites}) == {"load": 4.0, "Mac: load": 3.0}
    assert read({"entries": {"JMH": suite(("parse", 120, "ops/min"))}}) == {"parse": 500}
    assert "'MB' are no times" in capsys.readouterr().out
    with pytest.raises(InputError, match="value cannot be 'fast'"):
        read({"entries": {"Linux": suite(("load", "fast", "ms"))}})
    with pytest.raises(InputError, match="neither"):
        read({"results": []})
