"""Keeps the tables and the chart of a page up to date, with the figures behind them beside it."""

# mypy: disable-error-code="import-not-found"
from pathlib import Path

from matplotlib import figure, rc_context

from tools.bench import report, results
from tools.bench.programs import BenchError
from tools.bench.results import Cell, Conditions

BEGIN = "<!-- From here on, written by scripts/compare --publish. -->\n"
END = "<!-- Up to here. -->\n"
CHARTED = {"pp512": "#1f6fb4", "tg128": "#e08214"}


def draw(cells: list[Cell], conditions: Conditions, path: Path) -> None:
    ratios = {
        (cell.model, cell.test): ratio for cell in cells if cell.test in CHARTED and (ratio := cell.ratio())
    }
    models = list(dict.fromkeys(model for model, _ in ratios))
    chart = figure.Figure(figsize=(8, 1.2 + 0.32 * len(models)), layout="constrained")
    axes = chart.subplots()
    for offset, (test, colour) in zip((-0.2, 0.2), CHARTED.items(), strict=True):
        bars = {
            row + offset: ratios[model, test] for row, model in enumerate(models) if (model, test) in ratios
        }
        drawn = axes.barh(list(bars), list(bars.values()), height=0.38, color=colour, label=test)
        axes.bar_label(drawn, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), models, fontsize=8)
    axes.set_ylim(max(len(models), 1) - 0.5, -0.5)
    axes.set_xlabel(f"Keel's speed over the faster peer's\n{conditions.hardware}", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keel"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})


def split_page(page: Path) -> tuple[str, str]:
    """The text before and after the tables."""
    before, begin, rest = (page.read_text(encoding="utf-8") if page.is_file() else "").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        raise BenchError(f"{page} must be a page with these two lines:\n{BEGIN}{END}")
    return before, after


def update(page: Path, cells: list[Cell], conditions: Conditions) -> None:
    """Earlier cells stay unless they were measured again, or under other conditions."""
    before, after = split_page(page)
    record = page.with_suffix(".json")
    if record.exists():
        earlier, earlier_conditions = results.from_json(record.read_text(encoding="utf-8"))
        if earlier_conditions == conditions:
            cells = list({(cell.model, cell.test): cell for cell in earlier + cells}.values())
    record.write_text(results.to_json(cells, conditions), encoding="utf-8")
    chart = page.with_suffix(".svg")
    draw(cells, conditions, chart)
    tables = f"![Keel against the faster peer]({chart.name})\n\n{report.as_markdown(cells, conditions)}"
    page.write_text(f"{before}{BEGIN}\n{tables}\n{END}{after}", encoding="utf-8")
