"""Lists the skipped cases in the JUnit reports of CTest, GoogleTest and pytest."""

import argparse
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

# GoogleTest begins a reason with the place in the source.
SOURCE_PLACE = re.compile(r"\A\S+:\d+\s*")


def skipped_cases(reports: Path) -> dict[str, list[str]]:
    """The names of the cases, by the reason for which they were skipped."""
    cases: dict[str, list[str]] = {}
    for report in sorted(reports.glob("*.xml")):
        for case in ElementTree.parse(report).iter("testcase"):
            for skip in case.iter("skipped"):
                # CTest has the reason only in the test's output.
                reason = case.findtext("system-out") or skip.get("message", "")
                reason = " ".join(SOURCE_PLACE.sub("", reason).split()).removeprefix("Skipped: ")
                cases.setdefault(reason, []).append(f"{report.stem}: {case.get('name')}")
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, help="a folder of reports")
    parser.add_argument("--allowed", type=Path, help="fail on a reason that no line of this file matches")
    arguments = parser.parse_args()

    lines = arguments.allowed.read_text().splitlines() if arguments.allowed else []
    allowed = [re.compile(line) for line in lines if line and not line.startswith("#")]
    status = 0
    for reason, names in skipped_cases(arguments.reports).items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        print(f"Skipped {names[0]}{others}: {reason}")
        if arguments.allowed and not any(pattern.search(reason) for pattern in allowed):
            print(f"  That is a failure, because {arguments.allowed.name} does not list the reason.")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
