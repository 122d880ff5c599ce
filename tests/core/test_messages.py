import json
from dataclasses import dataclass

import pytest

from compare.records import Kernel
from compare.worker.messages import Service, answer, reply_in, request_for


@dataclass
class Parcel:
    kernels: list[list[Kernel]]
    first: Kernel | None
    memory: tuple[int, int] | None


class Echo(Service):
    def echo(self, parcel: Parcel, times: int = 1) -> list[Parcel]:
        return [Parcel(parcel.kernels, parcel.kernels[0][0], parcel.memory)] * times

    def untyped(self) -> dict:
        return {"kernel": KERNEL}


KERNEL = Kernel("k", "gemm", "ours", 2, 0.5, ["node"])


def ask(method, *args, **kwargs):
    request = json.loads(json.dumps(request_for(method, args, kwargs)))
    return reply_in(json.loads(json.dumps(answer(Echo(print), request))), method)


@pytest.mark.parametrize("memory", [None, (1, 2)])
def test_dataclasses_arrive_as_dataclasses_both_ways(memory):
    assert (
        ask(Echo.echo, Parcel([[KERNEL]], None, memory), times=2) == [Parcel([[KERNEL]], KERNEL, memory)] * 2
    )


def test_an_undeclared_dataclass_is_refused_and_not_turned_into_a_dict():
    with pytest.raises(TypeError, match="Kernel is not JSON serializable"):
        ask(Echo.untyped)
