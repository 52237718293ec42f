import sys
import unittest
from pathlib import Path

from tools.bench.alternation import contestant
from tools.bench.programs import BenchError


def printing(*lines: str, then: str = "") -> list[str]:
    script = "\n".join([*(f"print('{line}', flush=True)" for line in lines), then])
    return [sys.executable, "-c", script]


def row(rate: float, nanoseconds: int = 0) -> str:
    return f'{{"avg_ts": {rate}, "avg_ns": {nanoseconds}}}'


class Alternation(unittest.TestCase):
    def test_skips_the_first_row_and_those_that_were_stopped(self) -> None:
        with contestant(printing(row(1), row(2), row(3, 10**15), row(4))) as running:
            self.assertEqual([running.next_rate(), running.next_rate()], [2, 4])

    def test_an_early_end_gives_the_last_words(self) -> None:
        command = printing(row(1), then="raise SystemExit('no memory')")
        with contestant(command) as running, self.assertRaisesRegex(BenchError, "no memory"):
            running.next_rate()

    def test_leaves_no_process(self) -> None:
        script = (
            "import json, os, time\n"
            "print(2 * (json.dumps({'avg_ts': os.getpid(), 'avg_ns': 0}) + '\\n'), end='', flush=True)\n"
            "time.sleep(99)"
        )
        with contestant([sys.executable, "-c", script]) as running:
            process = int(running.next_rate())
        self.assertFalse(Path(f"/proc/{process}").exists())
