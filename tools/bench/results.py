"""Measurements, and the verdict on them."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tools.bench.engines import KEEL, Setting, Test


@dataclass(frozen=True)
class Score:
    rate: float
    flags: str


@dataclass
class Cell:
    """One test of one model, on every engine."""

    model: Path
    test: Test
    rates: dict[Setting, list[float]] = field(default_factory=dict)  # One for each round.
    errors: dict[Setting, str] = field(default_factory=dict)
    peak_bytes: int | None = None  # Keel's.
    bound_bytes: int | None = None

    def scores(self) -> dict[str, Score]:
        """For each engine, the median over the rounds of its best setting."""
        ascending = sorted(self.rates.items(), key=lambda item: median(item[1]))
        return {setting.engine: Score(median(rates), " ".join(setting.flags)) for setting, rates in ascending}

    def ratio(self) -> float | None:
        """Keel's speed over the fastest peer's."""
        scores = self.scores()
        keel = scores.pop(KEEL, None)
        return keel.rate / max(score.rate for score in scores.values()) if keel and scores else None

    def failures(self) -> list[str]:
        """A run that failed counts too, for it might have been the fastest."""
        failures = list(self.errors.values())
        if (ratio := self.ratio()) is not None and ratio < 1:
            failures.append(f"Keel runs at {ratio:.3f} times the speed of the fastest peer")
        if self.peak_bytes and self.bound_bytes and self.peak_bytes > self.bound_bytes:
            failures.append(
                f"Keel's peak memory is {(self.peak_bytes - self.bound_bytes) / 1e6:.1f} MB too high"
            )
        return [f"{self.model.name}, {self.test}: {failure}" for failure in failures]
