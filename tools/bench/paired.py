"""What the comparisons with a baseline share: their options, the order of their runs, and their cells."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tools.bench.programs import BenchError

DEFAULT_KEEL = Path(__file__).resolve().parents[2] / "build/release/bin/keel"

T = TypeVar("T")


def absolute(text: str) -> Path:
    return Path(text).absolute()


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=name, description=description)
    parser.add_argument("--keel", type=absolute, default=DEFAULT_KEEL)
    parser.add_argument(
        "--llama-cpp", type=absolute, metavar="LLAMA_BENCH", help="with its servers beside it"
    )
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generated", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def turns(settings: dict[str, T], rounds: int) -> Iterator[tuple[int, str, T]]:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    for turn in range(rounds):
        for name, setting in list(settings.items())[:: -1 if turn % 2 else 1]:
            yield turn, name, setting


def cell(rates: list[float], baseline: list[float]) -> str:
    """The median rate, and the median of each round's share of the baseline."""
    shares = [a / b for a, b in zip(rates, baseline, strict=False)]
    return f"{statistics.median(rates):.1f} ({statistics.median(shares):.0%})"


def exit_status(compare: Callable[[], None]) -> int:
    try:
        compare()
    except (BenchError, OSError) as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    return 0
