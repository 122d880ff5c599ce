"""The place where a run's cases are measured, one at a time: a device, its lock and its workers."""

from compare.devices.locks import DeviceLocks
from compare.measure.engine import Engine, Progress
from compare.records import Case, CaseResult
from compare.store.record_sink import RecordSink


class DeviceSession:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._context = engine.context
        self._locks = DeviceLocks(self._context.devices, self._context.say)

    def take_turn(self) -> None:
        """Returns once no other run uses the device. Loading and tuning would disturb one as much as timing."""
        if self._locks.should_give_way():
            self.rest()
        self._locks.acquire()

    def measure(self, case: Case, sink: RecordSink, progress: Progress) -> CaseResult:
        return self._engine.workload.measure_case(self._engine, case, sink, progress)

    def rest(self) -> None:
        """Leave the device, and its memory, to others."""
        self._context.close()
        self._locks.release()
