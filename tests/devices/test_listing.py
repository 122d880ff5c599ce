import driver_double
import pytest

from compare.devices import listing
from compare.devices.machine import Machine
from compare.logs import rocminfo


def machine_with(nvidia=(), amd=False):
    machine = Machine()
    gpus = [{"name": name, "uuid": f"GPU-{number}f"} for number, name in enumerate(nvidia)]
    vars(machine).update(nvidia_gpus=gpus, has_amd_gpu=amd)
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
    gpus = listing.visible_gpus(machine_with(["A"] * 3), environment)
    assert [(gpu.number, gpu.only_this["CUDA_VISIBLE_DEVICES"]) for gpu in gpus] == list(enumerate(ids))


def test_unlike_gpus_are_numbered_as_cuda_numbers_them(monkeypatch):
    monkeypatch.setattr(listing, "cuda_order", lambda: ["GPU-1f", "GPU-0f"])
    machine = machine_with(["Slow", "Fast"])
    assert listing.gpu_at(0, machine, {}).name == "Fast"
    assert listing.gpu_at(0, machine, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).name == "Slow"


def test_an_amd_gpu_keeps_its_id_under_any_number(monkeypatch):
    text = driver_double.rocminfo_text([("gfx942", "MI300X", "")] * 3).replace(
        "  Vendor Name", "  BDFID: 768\n  Vendor"
    )
    monkeypatch.setattr(listing, "listed_gpus", lambda _: rocminfo.gpus(text))
    machine = machine_with(amd=True)
    chosen = listing.visible_gpus(machine, {"HIP_VISIBLE_DEVICES": "1,2"})[1]
    assert (chosen.id, chosen.name, chosen.only_this["HIP_VISIBLE_DEVICES"]) == (
        "GPU-2abc@768",
        "MI300X gfx942",
        "2",
    )
    assert listing.gpu_at(0, machine, chosen.only_this).id == chosen.id


@pytest.mark.gpu
def test_the_listed_gpu_is_the_one_that_torch_gets():
    import torch

    if torch.version.cuda:
        uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        assert uuid == listing.visible_gpus(Machine())[0].id
        assert uuid in listing.cuda_order()
    assert len(listing.visible_gpus(Machine())) == torch.cuda.device_count()
