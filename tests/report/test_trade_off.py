import pytest
from matplotlib.figure import Figure

from compare.render.trade_off import Point, write_plot


@pytest.mark.parametrize("errors", [(1e-6, 0.1), (0.02, 0.05)])
def test_the_error_axis_is_labelled_in_plain_numbers(errors, tmp_path, monkeypatch):
    labels, save = [], Figure.savefig

    def spy(drawing, *arguments, **options):
        save(drawing, *arguments, **options)
        labels.extend(each.get_text() for each in drawing.axes[0].get_yticklabels(which="both"))

    monkeypatch.setattr(Figure, "savefig", spy)
    write_plot([Point("p", 1, error, "a") for error in errors], ["a"], "title", "gain", tmp_path / "plot.png")
    assert len({float(text.replace("\N{MINUS SIGN}", "-")) for text in labels if text}) >= 2
