import pytest

from compare.history.database import open_history
from compare.history.detection.findings import by_urgency, review


@pytest.fixture
def history(tmp_path):
    """The history that `cli` uses by default."""
    with open_history(tmp_path / "compare-history.db", create=True) as opened:
        yield opened


@pytest.fixture
def reviews(history):
    return lambda: review(history.series(), history.alerts(), 2.5)


@pytest.fixture
def findings(reviews):
    return lambda: by_urgency(reviews())
