"""How a top-k sweep is shown: the usual sweep, its distance from the read-once floor, and two more tables."""

from pathlib import Path
from statistics import median

from compare.analysis.results import Analysis
from compare.analysis.sweeps import floor_multiple
from compare.files.whole import write_whole
from compare.ops.topk import tables
from compare.ops.topk.problem import GPU_ROWS
from compare.render.csv_files import write_csv
from compare.render.sweep_view import SweepView
from compare.render.text import significant


class TopkView(SweepView):
    has_scatter = False
    prints_findings = True

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        write_csv(folder / "topk_plain.csv", [], tables.plain_rows(analysis))
        write_whole(folder / "topk.md", [tables.markdown_table(analysis)])
        return super().write_files(analysis, folder)

    def findings(self, analysis: Analysis) -> list[str]:
        sentences = []
        for side in zip(*(case.summaries for case in analysis.cases), strict=True):
            if multiples := sorted(filter(None, map(floor_multiple, side))):
                least, usual, most = map(significant, (multiples[0], median(multiples), multiples[-1]))
                spread = f" (the median; from {least} to {most})" if len(multiples) > 1 else ""
                sentences.append(
                    f"{side[0].backend} takes {usual} times as long as reading its input once{spread}."
                )
        if rows := analysis.info.settings.get("cpu_rows"):
            sentences.append(
                f"On a CPU the default is {rows} rows, not a GPU's {GPU_ROWS}. --rows sets another."
            )
        return sentences
