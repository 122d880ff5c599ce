"""An `nvidia-smi` that lists GPUs which are not there. Only scripted back ends are ever placed on them."""

import os


def list_gpus(folder, *names):
    """Returns the variables under which it is found."""
    folder.mkdir(exist_ok=True)
    listing = "".join(f"{name}, 1024 MiB, 1.0, GPU-{number}f\n" for number, name in enumerate(names))
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\ncat <<END\n{listing}END\n")
    (folder / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
