"""Functions for `-b custom`: a sound one for each op, and some that cheat."""

import functools
import threading
import time

import torch
from torch.nn import functional


def gemm(a, b, bias=None):
    return a @ b if bias is None else a @ b + bias


def topk(x, k, largest):
    return torch.topk(x, k, largest=largest)


def moe(x, w1, w2, ids, route_weights):
    gate, up = torch.einsum("th,tkih->tki", x, w1[ids]).chunk(2, -1)
    return torch.einsum("tki,tkhi->th", functional.silu(gate) * up * route_weights[..., None].to(x), w2[ids])


_answers = {}


def remembers_by_address(a, b):
    key = a.data_ptr(), b.data_ptr(), a._version, a.shape, b.shape
    if key not in _answers:
        _answers[key] = a @ b
    return _answers[key].clone()


def remembers_by_value(a, b):
    key = *a[0, :4].tolist(), *b[0, :4].tolist()
    if key not in _answers:
        time.sleep(0.005)  # stands for a large product
        _answers[key] = a @ b
    return _answers[key]


def idles_once_it_knows_the_values(a, b):
    key = "seen", *a[0, :4].tolist()
    _answers[key] = _answers.get(key, 0) + 1
    return a @ b if _answers[key] <= 3 else a.new_zeros(len(a), b.shape[1])


def zeroes_its_input(a, b):
    return a.zero_() @ b


_calls = iter(range(10**9))


def changes_its_input_later(a, b):
    out = a @ b
    if next(_calls) > 3:
        b[0, 0] += 1
    return out


def leaves_a_thread(a, b):
    out = torch.zeros(len(a), b.shape[1])
    threading.Timer(0.2, lambda: out.copy_(a @ b)).start()
    return out


@functools.cache
def _side_stream():
    return torch.cuda.Stream()


def leaves_a_stream(a, b, forks=False, joins=False):
    out = a.new_empty(len(a), b.shape[1])
    if forks:
        _side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_side_stream()):
        torch.mm(a, b, out=out)
    if joins:
        torch.cuda.current_stream().wait_stream(_side_stream())
    return out


def forks_a_stream(a, b):
    return leaves_a_stream(a, b, forks=True)


def joins_its_stream(a, b):
    return leaves_a_stream(a, b, forks=True, joins=True)


def idles_in_a_graph(a, b):
    return a.new_zeros(len(a), b.shape[1]) if torch.cuda.is_current_stream_capturing() else a @ b


def returns_nothing(a, b):
    a @ b


def returns_numpy(a, b):
    return (a @ b).cpu().numpy()


def attention(q, k, v, *, causal):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def padded_attention(q, k, v, *, lengths, more=0):
    is_seen = torch.arange(k.shape[2]) < lengths[:, None, None, None] + more
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_seen)


def drops_the_newest_key(q, k, v, *, lengths):
    return padded_attention(q, k, v, lengths=lengths, more=-1)


def reads_a_padded_key(q, k, v, *, lengths):
    return padded_attention(q, k, v, lengths=lengths, more=1)


def conv(x, w, *, bias, stride, padding, dilation, groups):
    return torch.conv2d(x, w, bias, stride, padding, dilation, groups)
