"""Measurements, and the verdict on them."""

import json
from dataclasses import asdict, dataclass, field
from statistics import median

from tools.bench.engines import FIRST_TOKEN, KEEL


@dataclass(frozen=True)
class Conditions:
    hardware: str
    threads: int


@dataclass
class Series:
    engine: str
    flags: str
    rates: list[float] = field(default_factory=list)  # One for each round.

    @property
    def rate(self) -> float:
        return median(self.rates)


@dataclass
class Cell:
    """One test of one model, on every engine, in one run."""

    model: str
    test: str
    repetitions: int
    series: list[Series] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    peak_bytes: int = 0  # Keel's.
    bound_bytes: int = 0
    # For each of Keel's rounds, the tokens per second that read bandwidth allows, if that is the limit.
    bandwidth_rates: list[float] = field(default_factory=list)

    def add(self, engine: str, flags: str, rate: float) -> None:
        if not any((each.engine, each.flags) == (engine, flags) for each in self.series):
            self.series.append(Series(engine, flags))
        next(each for each in self.series if (each.engine, each.flags) == (engine, flags)).rates.append(rate)

    def best(self) -> dict[str, Series]:
        """Each engine's fastest setting."""
        return {each.engine: each for each in sorted(self.series, key=lambda each: each.rate)}

    def peer_rate(self) -> float:
        return max((each.rate for each in self.series if each.engine != KEEL), default=0)

    def ratio(self) -> float | None:
        """Keel's speed over the fastest peer's."""
        keel = self.best().get(KEEL)
        return keel.rate / self.peer_rate() if keel and self.peer_rate() else None

    def failures(self) -> list[str]:
        """A run that failed counts too, for it might have been the fastest."""
        failures = list(self.errors)
        allowance = 1.5 if self.test == FIRST_TOKEN else 1
        if (ratio := self.ratio()) is not None and ratio * allowance < 1:
            failures.append(f"Keel runs at {ratio:.3f} times the speed of the fastest peer")
        if self.peak_bytes > self.bound_bytes:
            failures.append(
                f"Keel's peak memory is {(self.peak_bytes - self.bound_bytes) / 1e6:.1f} MB too high"
            )
        return [f"{self.model}, {self.test}: {failure}" for failure in failures]


def to_json(cells: list[Cell], conditions: Conditions) -> str:
    """One cell a line."""
    lines = ",\n".join(json.dumps(asdict(cell)) for cell in cells)
    return f'{{"conditions": {json.dumps(asdict(conditions))}, "cells": [\n{lines}\n]}}\n'


def from_json(text: str) -> tuple[list[Cell], Conditions]:
    whole = json.loads(text)
    cells = [
        Cell(**{**cell, "series": [Series(**each) for each in cell["series"]]}) for cell in whole["cells"]
    ]
    return cells, Conditions(**whole["conditions"])
