import pytest

from compare.worker.gpu_events import own_times_ms
from compare.worker.runner import Runner


@pytest.mark.gpu
@pytest.mark.parametrize(("graph_per_round", "places"), [(True, 4), (False, 1)])
def test_an_op_is_timed_at_another_place_in_memory_in_each_round(graph_per_round, places):
    import torch

    from compare.worker.gpu_timers import GraphTimer

    class Allocating(Runner):
        def run(self, copy):
            self.place = torch.ones(1 << 24, device="cuda").data_ptr()

    runner, seen = Allocating({}), set()
    runner.graph_per_round = graph_per_round
    timer = GraphTimer(runner)
    timer.warm_up()
    for _ in range(4):
        assert min(timer.round(0.002)) > 0
        seen.add(runner.place)
    assert len(seen) == places


def test_a_kernel_that_is_launched_early_is_not_charged_for_its_wait():
    first, waiting, elsewhere = (0, 10_000_000, 7), (1_000_000, 14_000_000, 7), (2_000_000, 5_000_000, 8)
    assert own_times_ms([first, waiting, elsewhere]) == [10, 4, 3]
