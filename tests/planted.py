"""Small ONNX models with one layer that a lower precision ruins, and a way to load what a search ships."""

import subprocess
import sys

import numpy as np
import onnx
from ort_models import normal, parse

WIDTH = 64
_LOAD = """
import sys, numpy
sys.modules["compare"] = None
sys.path.insert(0, sys.argv[1])
from load import load
numpy.save(sys.argv[3], load()(dict(numpy.load(sys.argv[2])))[0])
"""


def save_layers(path, outlier=1.0, overflow=1.0, width=WIDTH, last="Tanh"):
    """Four products. `outlier` scales one channel into the third, and `overflow` all of them; it scales them back."""
    gain = np.where(np.arange(width) == 5, outlier, 1).astype(np.float32) * np.float32(overflow)
    weights = {f"w{index}": normal(width, width, seed=index) / np.float32(width**0.5) for index in range(4)}
    weights["w2"] = weights["w2"] / gain[:, None]
    model = parse(
        f"""g (float[batch, {width}] x) => (float[batch, {width}] y) {{
            a = MatMul(x, w0) b = Tanh(a) c = MatMul(b, w1) d = Mul(c, gain)
            e = MatMul(d, w2) f = {last}(e) y = MatMul(f, w3) }}""",
        gain=gain,
        **weights,
    )
    for node, name in zip(
        model.graph.node, ["first", "bend", "second", "gain", "third", "squash", "fourth"], strict=True
    ):
        node.name = name
    onnx.save(model, path)


def shipped_output(folder, inputs):
    """From a fresh process that cannot import compare."""
    np.savez(folder.parent / "given.npz", **inputs)
    files = [folder, folder.parent / "given.npz", folder.parent / "got.npy"]
    subprocess.run([sys.executable, "-I", "-c", _LOAD, *files], check=True)
    return np.load(files[-1])


def error_against(path, inputs, output):
    import onnxruntime

    (right,) = onnxruntime.InferenceSession(path).run(None, inputs)
    return np.linalg.norm(output - right) / np.linalg.norm(right)
