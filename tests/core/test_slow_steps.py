import re
import time

from compare.devices.machine import Machine
from compare.measure import worker_process
from compare.measure.context import Context


def test_a_slow_step_is_named_while_it_runs_and_timed_in_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_process, "SLOW_STEP_S", 0.1)
    said = []
    context = Context(Machine(), tmp_path, 60, lambda text: said.append((text, time.monotonic())))
    try:
        context.call("subprocess:call", args=["sleep", "1"])
        ended = time.monotonic()
    finally:
        context.close()
    [(text, when)] = said
    assert re.fullmatch(r"Preparing: \d+ s in step 'call'\.", text) and when < ended - 0.5
    assert float(re.search(r"'call' ended within (\S+) s", (tmp_path / "prepare.log").read_text())[1]) >= 1
