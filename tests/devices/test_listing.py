import driver_double
import pytest
from gpu_doubles import list_gpus

from compare.devices import nvidia, rocm
from compare.devices.device import Device
from compare.devices.machine import Machine


def machine_with(names=(), amd=False):
    machine = Machine()
    gpus = [Device("nvidia", f"GPU-{number}f", name) for number, name in enumerate(names)]
    vars(machine).update(listed_nvidia_gpus=gpus, has_amd_gpu=amd)
    return machine


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        (None, ["GPU-0f", "GPU-1f", "GPU-2f"]),
        ("2, 0", ["GPU-2f", "GPU-0f"]),
        ("GPU-1,0", ["GPU-1f", "GPU-0f"]),
        ("0,2,-1,1", ["GPU-0f", "GPU-2f"]),
        ("7,0", []),
        ("", []),
        ("MIG-abc", ["MIG-abc"]),
    ],
)
def test_cudas_variable(wanted, ids):
    environment = {} if wanted is None else {"CUDA_VISIBLE_DEVICES": wanted}
    gpus = machine_with(["A"] * 3).visible_gpus(environment)
    assert [(gpu.number, gpu.only_this["CUDA_VISIBLE_DEVICES"]) for gpu in gpus] == list(enumerate(ids))


def test_unlike_gpus_are_numbered_as_cuda_numbers_them(monkeypatch):
    monkeypatch.setattr(nvidia, "cuda_order", lambda: ["GPU-1f", "GPU-0f"])
    machine = machine_with(["Slow", "Fast"])
    assert machine.gpu_at(0, {}).name == "Fast"
    assert machine.gpu_at(0, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).name == "Slow"


def test_an_amd_gpu_keeps_its_id_under_any_number(monkeypatch):
    text = driver_double.rocminfo_text([("gfx942", "MI300X", "")] * 3).replace(
        "  Vendor Name", "  BDFID: 768\n  Vendor"
    )
    monkeypatch.setattr(rocm, "listed_gpus", lambda *_: rocm.gpus_in(text))
    machine = machine_with(amd=True)
    chosen = machine.visible_gpus({"HIP_VISIBLE_DEVICES": "1,2"})[1]
    assert (chosen.id, chosen.full_name, chosen.only_this["HIP_VISIBLE_DEVICES"]) == (
        "GPU-2abc@768",
        "MI300X gfx942",
        "2",
    )
    assert machine.gpu_at(0, chosen.only_this).id == chosen.id
    stored = {"arch": "gfx942", "name": "MI300X", "uuid": "GPU-2abc", "integrated": False, "location": "768"}
    assert machine.describe()["gpus"][2] == stored


def test_what_a_run_stores_of_an_nvidia_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", list_gpus(tmp_path, "A, B", "A, B")["PATH"])
    machine = Machine()
    stored = {"name": "A, B", "memory": "1024 MiB", "driver": "1.0", "uuid": "GPU-1f"}
    assert machine.describe()["gpus"][1] == machine.nvidia_gpus[1] == stored
    assert (machine.nvidia_model, machine_with(["A", "B"]).nvidia_model) == ("A, B", "")


@pytest.mark.gpu
def test_the_listed_gpu_is_the_one_that_torch_gets():
    import torch

    if torch.version.cuda:
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        assert uuid == Machine().visible_gpus()[0].id
        assert uuid in nvidia.cuda_order()
    assert len(Machine().visible_gpus()) == torch.cuda.device_count()
