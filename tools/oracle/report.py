"""The outcome of each comparison, and the files that keep an oracle's values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

MAX_NMSE = 1e-5


class Report:
    """Prints each outcome as it comes."""

    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0

    def add(self, subject: str, passed: bool, detail: str) -> None:
        self.passed += passed
        self.failed += not passed
        print(f"{'ok  ' if passed else 'FAIL'}  {subject}: {detail}", flush=True)

    def add_nmse(self, subject: str, nmse: float) -> None:
        self.add(
            subject, nmse <= MAX_NMSE, f"normalized mean squared error {nmse:.1e} (limit {MAX_NMSE:.0e})"
        )

    @contextmanager
    def failing_on(
        self, errors: type[Exception] | tuple[type[Exception], ...], subject: str
    ) -> Iterator[None]:
        """Counts such an error as one failure, so that the other comparisons still run."""
        try:
            yield
        except errors as error:
            self.add(subject, False, str(error))

    def finish(self) -> int:
        """Returns the exit status."""
        print(f"{self.passed} passed, {self.failed} failed")
        return 0 if self.passed and not self.failed else 1


def rounded(values: Sequence[float]) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def write_json(path: Path, members: Mapping[str, object]) -> None:
    """Writes one member a line, and likewise the members of the objects directly inside."""

    def lines(mapping: Mapping[str, object], indent: str) -> str:
        def show(value: object) -> str:
            if isinstance(value, dict) and not indent:
                return lines(value, " ")
            return json.dumps(value, ensure_ascii=False)

        body = ",\n".join(f"{indent} {json.dumps(key)}: {show(value)}" for key, value in mapping.items())
        return f"{{\n{body}\n{indent}}}"

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(members, "") + "\n", encoding="utf-8")
