import sys

import pytest

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import choose_backends
from compare.measure.spec import existing_file, parse_spec, thread_count


def parse(text):
    return parse_spec(text, ("fused", "unfused"), {"threads": thread_count, "option.": str})


def test_shared_keys_are_taken_out_and_the_rest_parsed():
    spec = parse(
        f"ORT:unfused,threads=2,label=a, b,env.X=1,2,python={sys.executable},precision=INT8,check=off"
    )
    assert (spec.name, spec.preset, spec.options) == ("ort", "unfused", {"threads": 2})
    assert (spec.label, spec.env, spec.python) == ("a, b", {"X": "1,2"}, sys.executable)
    assert (spec.precision, spec.check) == ("int8", False)


def test_defaults_and_key_families():
    spec = parse("ort,option.device_id=1,check=0.2")
    assert (spec.preset, spec.label) == ("fused", "ort,option.device_id=1,check=0.2")
    assert (spec.prefixed("option."), spec.check, spec.error_floor) == ({"device_id": "1"}, True, 0.2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ort:fusd", "Did you mean 'fused'"),
        ("ort,thread=2", "Did you mean 'threads'"),
        ("ort,threads=0", "expects a whole number of 1 or more"),
        ("ort,threads=1,threads=2", "twice"),
        ("ort,fused", r"name\[:preset\]"),
        ("ort:threads=2", r"name\[:preset\]"),
        ("ort,env=1", "env.NAME"),
        ("ort,env.=1", "env.NAME"),
        ("ort,threads=1000000", "expects at most"),
        ("ort,threads.=2", "Did you mean 'threads'"),
        ("ort,check=0", "above 0"),
        ("ort,check=nan", "on, off, or"),
        ("ort,python=/no/such/python", "a program that exists"),
        ("ort,label=", "some text"),
    ],
)
def test_bad_specs_name_the_fix(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_a_check_of_one_is_a_limit():
    assert parse("ort,check=1").error_floor == 1


@pytest.mark.parametrize("path", ["~no-such-user/rule.json", "a" * 300])
def test_a_path_that_cannot_be_looked_up(path):
    with pytest.raises(InputError, match="a file that exists"):
        parse_spec(f"torch,rule={path}", (), {"rule": existing_file})


def test_labels_are_unique():
    chosen = choose_backends(["s", "s", "s,label=s#2", "s"], {"s": "scripted:ScriptedBackend"}, Machine())
    assert [side.spec.label for side in chosen] == ["s", "s#2", "s#2#2", "s#3"]
