import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from tools.ci.runner import Outcome, Runner
from tools.ci.suites import ROUTINE, Suite

ROOT = Path(__file__).resolve().parents[3]


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.redirect_stdout(io.StringIO()))


class Suites(InFolder):
    def setUp(self):
        super().setUp()
        self.clone = self.folder / "clone"
        (self.clone / "covered").mkdir(parents=True)
        (self.clone / "covered/a").write_text("1")
        subprocess.run(["git", "init", "--quiet", self.clone], check=True)
        self.runner = Runner(self.clone, self.folder / "records")
        self.suite = Suite("sample", "test ! -e broken", ("covered",))

    def test_a_suite_is_due_when_a_file_that_it_covers_changes(self):
        self.assertIs(self.runner.run_if_due(self.suite), Outcome.PASSED)
        (self.clone / "other").write_text("1")
        self.assertIs(self.runner.run_if_due(self.suite), Outcome.UNCHANGED)
        for name in ("a", "new"):
            (self.clone / "covered" / name).write_text("2")
            self.assertIs(self.runner.run_if_due(self.suite), Outcome.PASSED)

    def test_another_clone_shares_the_records(self):
        self.runner.run(self.suite)
        other = Runner(shutil.copytree(self.clone, self.folder / "other"), self.runner.records)
        self.assertIs(other.run_if_due(self.suite), Outcome.UNCHANGED)

    def test_a_failure_makes_a_suite_due_again(self):
        self.runner.run(self.suite)
        (self.clone / "broken").touch()
        self.assertIs(self.runner.run(self.suite), Outcome.FAILED)
        self.assertIs(self.runner.run_if_due(self.suite), Outcome.FAILED)

    def test_a_suite_that_runs_out_of_time_is_ended_and_stays_due(self):
        suite = Suite("slow", "test -e quick || sleep 600", ("covered",))
        for least_seconds in (0, 60):
            hurried = Runner(self.clone, self.runner.records, time.monotonic() + 0.3, least_seconds)
            self.assertIs(hurried.run_if_due(suite), Outcome.DEFERRED)
        (self.clone / "quick").touch()
        self.assertIs(self.runner.run_if_due(suite), Outcome.PASSED)

    def test_every_covered_path_exists(self):
        paths = {path for suite in ROUTINE for path in suite.covers if "*" not in path}
        self.assertEqual([path for path in paths if not (ROOT / path).exists()], [])

    def test_every_emulated_folder_is_a_suite(self):
        folders = {path.name for path in (ROOT / "tests/emulated").iterdir()}
        self.assertLessEqual(folders, {suite.name for suite in ROUTINE})


class Skips(InFolder):
    def check(self, case, *options):
        (self.folder / "unit.xml").write_text(f'<testsuite><testcase name="A">{case}</testcase></testsuite>')
        command = [sys.executable, "-B", "-m", "tools.ci.skips", self.folder, *options]
        outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        return outcome.returncode, outcome.stdout.partition("\n")[0]

    def test_only_a_listed_reason_passes(self):
        strict = ("--allowed", ROOT / ".ci/allowed-skips.txt")
        for case, reason, status in (
            ('<skipped message="a.cpp:7&#x0A;too slow with sanitizers"/>', "too slow with sanitizers", 0),
            ('<skipped message="sanitizers.cpp:7&#x0A;PoCL is not installed"/>', "PoCL is not installed", 1),
            ('<skipped message="REGEX"/><system-out>Skipped: it takes nvcc</system-out>', "it takes nvcc", 1),
            ('<skipped message="offline mode"/>', "offline mode", 1),
        ):
            with self.subTest(reason=reason):
                self.assertEqual(self.check(case, *strict), (status, f"Skipped unit: A: {reason}"))
                self.assertEqual(self.check(case)[0], 0)
        self.assertEqual(self.check("", *strict), (0, ""))
