import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

PORTABLE = (
    "moe_sort moe_quantize moe_gate_up moe_down moe_sum gemm add_layer_norm mask_spans attention "
    "topk_grouped topk_filtered topk_listed topk_sort"
)


@pytest.mark.parametrize("target", ["hopper", "gfx942", "gfx1100", "gfx1201"])
def test_our_kernels_compile(target):
    command = [sys.executable, Path(__file__).with_name("compile_for_gpus.py"), target]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    expected = [*PORTABLE.split(), *["gemm_teams"] * (target == "hopper")]
    assert set(done.stdout.split()) == {f"triton_{name}" for name in expected}
