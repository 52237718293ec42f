"""Results as Markdown tables."""

from collections.abc import Callable
from statistics import median

from tools.bench.engines import FIRST_TOKEN, IK_LLAMA_CPP, KEEL, LLAMA_CPP
from tools.bench.results import Cell, Conditions

Column = tuple[str, Callable[[Cell], str]]


def engine_column(engine: str) -> Column:
    def text(cell: Cell) -> str:
        if not (best := cell.best().get(engine)):
            return ""
        mark = "*" if best.flags.endswith("-rtr 1") else ""
        return (f"{1 / best.rate:.2f}" if cell.test == FIRST_TOKEN else f"{best.rate:.1f}") + mark

    return engine, text


def ratio_text(cell: Cell) -> str:
    return "" if (ratio := cell.ratio()) is None else f"{ratio:.2f}"


def bandwidth_text(cell: Cell) -> str:
    keel = cell.best().get(KEEL)
    rounds = zip(keel.rates if keel else [], cell.bandwidth_rates, strict=False)
    shares = [rate / limit for rate, limit in rounds if limit]
    return f"{median(shares):.0%}" if shares else ""


COLUMNS: list[Column] = [
    ("Model", lambda cell: cell.model.replace("|", r"\|")),
    *(engine_column(engine) for engine in (KEEL, LLAMA_CPP, IK_LLAMA_CPP)),
    ("Ratio", ratio_text),
    ("Of bandwidth", bandwidth_text),
    ("Peak / bound, MB", lambda cell: f"{cell.peak_bytes / 1e6:.0f} / {cell.bound_bytes / 1e6:.0f}"),
]


def table(cells: list[Cell]) -> str:
    """Leaves out the columns that would be empty."""
    columns = [(name, text) for name, text in COLUMNS if any(map(text, cells))]
    rows = [
        [name for name, _ in columns],
        ["---", *["---:"] * (len(columns) - 1)],
        *([text(cell) for _, text in columns] for cell in cells),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_markdown(cells: list[Cell], conditions: Conditions) -> str:
    parts = [f"{conditions.hardware}; {conditions.threads} threads. A * marks `-rtr 1`.\n"]
    for test in dict.fromkeys(cell.test for cell in cells):
        unit = "seconds" if test == FIRST_TOKEN else "tokens per second"
        parts += [f"### {test}, {unit}\n", table([cell for cell in cells if cell.test == test])]
    return "\n".join(parts)
