"""ONNX files, torch.export archives, `--inputs` and the history database."""

import io
import json
import math
import zipfile
from contextlib import suppress

import numpy as np
import onnx
import pytest
from histories import night, upgrade_that_unfuses
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper
from properties.edits import corrupted, damaged, seeded

from compare.errors import InputError
from compare.history.database import open_history
from compare.history.records import Alert, KernelTime, Reading, SeriesKey
from compare.model.given_inputs import read_inputs
from compare.model.onnx_model import OnnxModel
from compare.model.problem import ModelOptions
from compare.model.program_model import ProgramModel
from compare.model.signature import Parameter, Signature

ARCHIVE_TYPES = {"int64": 5, "float16": 6, "float32": 7, "bool": 12}
dtypes = st.sampled_from(list(ARCHIVE_TYPES))
names = st.text("abcXYZ09_:. é", min_size=1, max_size=8).map("in{}".format)


def signatures(dimensions):
    parameter = st.builds(Parameter, names, dtypes, st.lists(dimensions, max_size=4))
    return st.lists(parameter, min_size=1, max_size=3, unique_by=lambda parameter: parameter.name)


def onnx_bytes(parameters):
    def value(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    table = onnx.numpy_helper.from_array(np.ones((3, 2), np.float32), "table")
    node = helper.make_node("Gather", ["table", parameters[0].name], ["y"], axis=0)
    inputs = [value(**vars(parameter)) for parameter in parameters]
    graph = helper.make_graph([node], "net", inputs, [value("y", "float32", ["batch", 4, 2])], [table])
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]
    ).SerializeToString()


def graph_text(parameters):
    """The parts of an archive's graph that are read without PyTorch."""
    batch = {"as_expr": {"expr_str": "Symbol('s0', positive=True, integer=True)", "hint": {"as_int": 3}}}
    tensors = {
        p.name: {
            "dtype": ARCHIVE_TYPES[p.dtype],
            "sizes": [batch if s == "batch" else {"as_int": s} for s in p.shape],
        }
        for p in parameters
    }
    specs = [{"user_input": {"arg": {"as_tensor": {"name": name}}}} for name in tensors]
    module = {"graph": {"tensor_values": tensors}, "signature": {"input_specs": specs}}
    return json.dumps({"graph_module": module, "range_constraints": {"s0": {"min_val": 2, "max_val": 64}}})


def zipped(name, content, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content, compression)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


IDS = [Parameter("ids", "int64", ["batch", 4])]
GRAPH = "net/models/model.json"


def assert_can_be_planned(model):
    model.case_traits(None)
    shapes = model.resolve(None).shapes
    assert all(type(size) is int and size >= 0 for shape in shapes.values() for size in shape)
    assert min(model.least_bytes(shapes)) >= 0
    assert model.find_uses(shapes).keys() <= shapes.keys()
    json.dumps([shapes, model.output_names])


@seeded(40)
@given(parameters=signatures(st.integers(0, 2**40) | st.sampled_from(["batch", "past + 1", None])))
def test_an_onnx_files_inputs_come_back(save, parameters):
    assert OnnxModel(save(onnx_bytes(parameters)), ModelOptions()).signature.parameters == parameters


@seeded(200)
@given(content=corrupted(onnx_bytes(IDS)))
def test_a_damaged_onnx_file_gives_real_sizes_or_a_message(save, content):
    with suppress(InputError):
        assert_can_be_planned(OnnxModel(save(content), ModelOptions()))


@seeded(40)
@given(parameters=signatures(st.integers(1, 2**40)))
def test_a_programs_inputs_come_back(save, parameters):
    path = save(zipped(GRAPH, graph_text(IDS + parameters)))
    assert ProgramModel(path, ModelOptions()).signature.parameters == IDS + parameters


@seeded(250)
@given(
    content=corrupted(zipped(GRAPH, graph_text(IDS)))
    | damaged(graph_text(IDS)).map(lambda text: zipped(GRAPH, text))
)
def test_a_damaged_program_gives_real_sizes_or_a_message(save, content):
    with suppress(InputError):
        assert_can_be_planned(ProgramModel(save(content), ModelOptions()))


@seeded(40)
@given(
    stored=st.dictionaries(
        names, arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, max_side=3)), min_size=1, max_size=3
    ),
    write=st.sampled_from([np.savez, np.savez_compressed]),
    order=st.sampled_from("CF"),
    byte_order=st.sampled_from("<>"),
)
def test_given_inputs_come_back(save, stored, write, order, byte_order):
    file = io.BytesIO()
    write(file, **{name: a.astype(a.dtype.newbyteorder(byte_order), order) for name, a in stored.items()})
    signature = Signature("net", [Parameter(name, a.dtype.name, None) for name, a in stored.items()])
    found = read_inputs(save(file.getvalue()), signature)
    assert list(found) == list(stored)
    for name, array in stored.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


ARRAY = np.arange(8).reshape(2, 4)


@seeded(150)
@given(content=corrupted(zipped("ids.npy", npy(ARRAY)), zipped("ids.npy", npy(ARRAY), zipfile.ZIP_STORED)))
def test_a_damaged_npz_gives_the_same_values_or_a_message(save, content):
    with suppress(InputError):
        np.testing.assert_array_equal(read_inputs(save(content), Signature("net", IDS))["ids"], ARRAY)


@pytest.mark.filterwarnings("ignore")  # numpy's, about headers that look as if Python 2 wrote them
@seeded(150)
@given(content=damaged(npy(ARRAY)), packed=st.booleans())
def test_a_damaged_array_gives_the_models_type_or_a_message(save, content, packed):
    with suppress(InputError):
        path = save(zipped("ids.npy", content) if packed else content)
        assert read_inputs(path, Signature("net", IDS))["ids"].dtype == np.int64


times = st.floats(1e-6, 1e9)
texts = st.text(st.characters(codec="utf-8"), max_size=8)


@seeded(30)
@given(
    key=st.builds(SeriesKey, texts, texts, texts, texts),
    points=st.lists(st.tuples(times, texts), min_size=1, max_size=4),
)
def test_the_database_gives_back_what_it_was_given(save, key, points):
    path = save(b"", "history.db")
    readings = [
        Reading(
            night(at),
            key,
            "ok",
            time,
            note=text,
            environment={text: text},
            kernels=[KernelTime(text, "gemm", "", 1, time)],
        )
        for at, (time, text) in enumerate(points)
    ]
    with open_history(path, create=True) as history:
        history.add(readings)
    with open_history(path) as history:
        (series,) = history.series()
        assert series.key == key
        for reading, run, time, point in zip(
            readings, series.runs, series.times_ms, series.points.tolist(), strict=True
        ):
            assert (run, time, history.note(point)) == (reading.run, reading.time_ms, reading.note)
            assert (history.environment(point), history.kernels(point)) == (
                reading.environment,
                reading.kernels,
            )


@pytest.fixture(scope="module")
def database(save):
    path = save(b"", "whole.db")
    with open_history(path, create=True) as history:
        history.add(upgrade_that_unfuses()[26:34])
        history.save_alert(Alert(0, 1, "slower", night(30).started, night(33).started, False, ""))
    return path.read_bytes()


@seeded(200)
@given(random=st.randoms(use_true_random=True))
def test_a_damaged_database_gives_real_times_or_a_message(save, database, random):
    content = bytearray(database)
    for at in random.sample([at for at, byte in enumerate(database) if byte], random.choice([1, 4])):
        content[at] = random.randrange(256)
    with suppress(InputError), open_history(save(bytes(content))) as history:
        for series in history.series():
            assert not any(time <= 0 or time == math.inf for time in series.times_ms)
            json.dumps(
                [series.name, series.statuses, [(run, run.date) for run in series.runs], history.alerts()]
            )
            for point in series.points.tolist():
                kernels = history.kernels(point)
                assert all(0 <= kernel.time_ms < math.inf for kernel in kernels)
                json.dumps([kernels, history.environment(point), history.note(point)])
