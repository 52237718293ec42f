"""Runs the suites that are due within the time budget, or all of them, and says what became of each."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.ci.runner import Outcome, Runner
from tools.ci.suites import CONTAINS, ROUTINE, WHOLE

ROOT = Path(__file__).resolve().parents[2]
# A minute of each limit is left for ending a suite.
WARM_BUDGET_SECONDS = 19 * 60
COLD_BUDGET_SECONDS = 44 * 60
# A build has about 200 compilations. If this many were not in ccache, the run counts as cold.
COLD_MISSES = 60


def budget_seconds(compilations: Path) -> int:
    """Chooses the budget from ccache's log of the build in scripts/test."""
    results = compilations.read_text().splitlines()
    hits = results.count("direct_cache_hit") + results.count("preprocessed_cache_hit")
    misses = results.count("cache_miss")
    budget = COLD_BUDGET_SECONDS if misses >= COLD_MISSES else WARM_BUDGET_SECONDS
    print(f"== ccache had {hits} of {hits + misses} objects, so the budget is {budget} s", flush=True)
    return budget


def main() -> int:
    by_name = {suite.name: suite for suite in (*ROUTINE, *WHOLE.values())}
    parser = argparse.ArgumentParser(prog=".ci/run", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"run only these: {', '.join(by_name)}")
    parser.add_argument("--full", action="store_true", help="run everything, as .ci/full does")
    parser.add_argument("--records", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--compilations", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--spent", type=int, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in by_name:
            parser.error(f"there is no suite {name}; choose from {', '.join(by_name)}")

    start = time.monotonic() - arguments.spent
    jobs: dict[str, Callable[[], Outcome]]
    if arguments.full or arguments.suites:
        runner = Runner(ROOT, arguments.records)
        suites = [by_name[name] for name in arguments.suites] or [WHOLE.get(each, each) for each in ROUTINE]
        jobs = {suite.name: partial(runner.run, suite, CONTAINS.get(suite)) for suite in suites}
    else:
        runner = Runner(ROOT, arguments.records, start + budget_seconds(arguments.compilations))
        jobs = {suite.name: partial(runner.run_if_due, suite) for suite in ROUTINE}

    outcomes: dict[str, Outcome] = {}
    summary = []
    for name, job in jobs.items():
        began = time.monotonic()
        outcomes[name] = job()
        summary.append(f"{name:10} {time.monotonic() - began:5.0f} s  {outcomes[name]}")
        print(f"== {summary[-1]}", flush=True)

    print(f"== After {time.monotonic() - start:.0f} s:", *summary, sep="\n")
    if deferred := " ".join(name for name, outcome in outcomes.items() if outcome is Outcome.DEFERRED):
        print(f"These have NOT passed, and stay due: {deferred}\nRun them with: .ci/run {deferred}")
    return 1 if Outcome.FAILED in outcomes.values() else 0


if __name__ == "__main__":
    sys.exit(main())
