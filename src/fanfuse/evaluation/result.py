"""The public result of an evaluation."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanfuse.evaluation.analysis.results import Results
from fanfuse.serialization import to_json_safe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


class Evaluation(Results):
    """Scores, verdict, misses and tuning, in each output format. A notebook shows its summary."""

    def __repr__(self) -> str:
        return f"Evaluation({self.verdict.headline!r})"

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **to_json_safe(self), "causes": self.causes}

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    # Imported on use: matplotlib takes longer to load than a small evaluation takes to run.

    def plot(self) -> Figure:
        """Plot each system's gain over the baseline with its interval, for all questions and each type."""
        from fanfuse.evaluation.reporting.plots import plot_gains

        return plot_gains(self)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. It quotes questions and passages."""
        from fanfuse.evaluation.reporting.html import write_report

        write_report(self, Path(path))

    def _repr_html_(self) -> str:
        from fanfuse.evaluation.reporting.html import render_summary

        return render_summary(self)
