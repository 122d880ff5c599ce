import itertools
import os
import subprocess
import sys

import psutil
import pytest
from scripted import ScriptedOps

from compare.devices import sensors
from compare.devices.sensors import HEAT, POWER, AmdSensors, ClockReading
from compare.devices.watch import GpuWatch
from compare.measure.run import Options, PlannedRun
from compare.store.run_reader import read_run


class Scripted(sensors.Sensors):
    device_file = "/dev/zero"

    def __init__(self, pids=(), clocks=((1980, ""),)):
        self.pids, self.clocks = list(pids), itertools.cycle(clocks)

    def clock(self):
        return ClockReading(*next(self.clocks))

    def processes(self):
        return self.pids


def warnings(gpu, own):
    watch = GpuWatch(gpu)
    with watch.watching(lambda: own):
        pass
    return watch.warnings()


def test_a_stranger_is_named_and_our_workers_are_not():
    us, stranger = os.getpid(), psutil.Process().parent()
    assert not warnings(Scripted([us]), {us})
    (warning,) = warnings(Scripted([us, stranger.pid]), {us})
    assert f"another process was on the GPU during timing ({stranger.name()} {stranger.pid})" in warning


def test_processes_are_counted_where_the_driver_gives_the_hosts_ids():
    own, of_host = {os.getpid()}, [2**22 + 1, 2**22 + 2, 2**22 + 3]
    assert warnings(Scripted(of_host[:1]), own)  # we do not have the GPU open, so that one is not us
    with open("/dev/zero"):  # noqa: PTH123
        assert not warnings(Scripted(of_host[:1]), own)
        assert warnings(Scripted(of_host), own)[0].startswith(
            "2 other processes were on the GPU during timing;"
        )


def measure(tmp_path, backend, budget_s):
    run = PlannedRun(ScriptedOps(), Options([backend], out=tmp_path, budget_s=budget_s, tolerance_pct=0))
    with run.open_folder() as folder:
        run.measure(folder, lambda *_: None, print)
    return read_run(tmp_path).results[0]


def test_every_cause_of_throttling_is_named_with_the_lowest_clock():
    watch = GpuWatch(Scripted(clocks=[(1400, POWER), (1200, HEAT)]))
    for _ in range(2):
        with watch.watching(set):
            pass
    assert watch.warnings() == [
        "the GPU was throttled by heat and its power limit in 100% of the timing, down to 1200 MHz"
    ]
    assert watch.facts()["clock_mhz"] == [1200, 1400]


def test_throttling_reaches_the_cases_notes_and_facts(tmp_path, monkeypatch):
    gpu = Scripted(clocks=[(1200, HEAT)])  # one reading, as the rests take some of them too
    monkeypatch.setattr("compare.measure.context.sensors_of", lambda _: gpu)
    result = measure(tmp_path, "s,gpu=on", 0.3)
    assert result.notes[-1:] == ["the GPU was throttled by heat in 100% of the timing, down to 1200 MHz"]
    assert result.facts["gpu_state"][result.device_id]["clock_mhz"] == [1200, 1200]


def test_amds_driver_files(tmp_path, monkeypatch):
    def node(location, unique_id, minor):
        return f"simd_count 1216\nlocation_id {location}\ndrm_render_minor {minor}\nunique_id {unique_id}\n"

    monitor = "drm/renderD136/device/hwmon/hwmon3"
    files = {
        "kfd/kfd/topology/nodes/0/properties": "simd_count 0\nlocation_id 0\n",
        "kfd/kfd/topology/nodes/1/properties": node(768, 1, 128),
        "kfd/kfd/topology/nodes/1/gpu_id": "11\n",
        "kfd/kfd/topology/nodes/2/properties": node(768, 0xABC, 136),
        "kfd/kfd/topology/nodes/2/gpu_id": "22\n",
        "kfd/kfd/proc/100/vram_22": "4096\n",
        "kfd/kfd/proc/200/vram_22": "0\n",
        "kfd/kfd/proc/200/vram_11": "4096\n",
        f"{monitor}/freq1_input": "2100000000\n",
        f"{monitor}/power1_cap": "750000000\n",
        f"{monitor}/power1_input": "400000000\n",
        f"{monitor}/temp2_input": "70000\n",
        f"{monitor}/temp2_crit": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sensors, "SYSFS", tmp_path)
    gpu = AmdSensors("GPU-0000000000000abc@768")
    assert (gpu.processes(), gpu.clock()) == ([100], ClockReading(2100, ""))
    (tmp_path / monitor / "power1_input").write_text("749000000\n")
    assert gpu.clock().held_back_by == POWER
    (tmp_path / monitor / "temp2_input").write_text("100000\n")
    assert gpu.clock().held_back_by == HEAT


@pytest.mark.gpu
def test_a_real_neighbour_draws_a_warning(tmp_path):
    def count(name):
        result = measure(tmp_path / name, "s,gpu=on,cuda=on", 0.2)
        assert result.facts["gpu_state"][result.device_id]["clock_mhz"][0] > 0
        return result.facts["gpu_state"][result.device_id]["other_processes"], result.notes

    before, _ = count("before")  # the tests' own process may be on the GPU
    code = "import torch; kept = torch.ones(1, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as neighbour:
        neighbour.stdout.readline()
        beside, notes = count("beside")
        neighbour.kill()
    assert beside == before + 1
    assert "on the GPU during timing" in notes[0]
