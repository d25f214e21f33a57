"""The plots of an evaluation. They use no global matplotlib state."""

import io
import warnings
from typing import Any

from fanfuse.errors import require_extra
from fanfuse.evaluation.analysis.comparison import Group
from fanfuse.evaluation.analysis.diagnosis import CAUSE_DESCRIPTIONS
from fanfuse.evaluation.analysis.results import Results
from fanfuse.text.sanitization import make_excerpt

with require_extra("eval"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

_GREEN, _RED, _GREY, _BLUE = "#1a7f4b", "#c0392b", "#7a8594", "#3b6ea8"
_MAX_PANELS = 9
_PANELS_PER_ROW = 3


def plot_gains(evaluation: Results) -> Figure:
    groups = evaluation.groups[:_MAX_PANELS]
    names = [name for name in groups[0].systems if name != evaluation.baseline]
    columns = 2 if len(groups) == 4 else min(len(groups), _PANELS_PER_ROW)
    rows = -(-len(groups) // columns)
    figure = Figure((10 if columns > 1 else 7, rows * (0.7 + 0.26 * len(names)) + 0.5), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for panel, group in zip(panels, groups, strict=False):
        _draw_gains(panel, group, names)
    for unused in panels[len(groups) :]:
        unused.remove()
    measure = evaluation.measures["ndcg"]
    label = f"Gain in {measure} over {evaluation.baseline}, with 95% intervals. Grey could be chance."
    figure.supxlabel(label, fontsize=10, parse_math=False)
    return figure


def plot_causes(evaluation: Results) -> Figure:
    causes = evaluation.causes
    figure = Figure((7, 0.4 + 0.34 * len(causes)), layout="constrained")
    panel = figure.subplots()
    bars = panel.barh(
        [CAUSE_DESCRIPTIONS[cause][0] for cause in causes], list(causes.values()), 0.65, color=_BLUE
    )
    panel.bar_label(bars, padding=4)
    panel.invert_yaxis()
    panel.set_xticks([])
    panel.tick_params(left=False)
    panel.set_frame_on(False)
    return figure


def render_svg(figure: Figure) -> bytes:
    """Text stays text, so the browser draws scripts that matplotlib has no font for."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fanfuse"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return buffer.getvalue()


def _draw_gains(panel: Any, group: Group, names: list[str]) -> None:
    for row, name in enumerate(names):
        system = group.systems[name]
        gain = system.gains["ndcg"]
        colour = _GREEN if system.is_better else _RED if system.is_worse else _GREY
        if group.count > 1:
            panel.hlines(row, gain.low, gain.high, colour, linewidth=2)
        panel.plot(gain.mean, row, "o", color=colour)
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_yticks(range(len(names)), [make_excerpt(name, 30) for name in names], parse_math=False)
    panel.set_ylim(len(names) - 0.5, -0.5)
    title = "all questions" if group.type is None else make_excerpt(group.type, 28)
    panel.set_title(f"{title} ({group.count:,})", fontsize=11, loc="left", parse_math=False)
    panel.tick_params(left=False, labelbottom=True)
    panel.locator_params(axis="x", nbins=5)
    panel.grid(axis="y", color="#eceff3")
    panel.spines[["top", "right", "left"]].set_visible(False)
