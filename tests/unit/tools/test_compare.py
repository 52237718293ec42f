import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# Answers `inspect` with a model of 1,000 bytes, and `bench` with the rate for its flags.
FAKE_ENGINE = """\
import json, sys
line = " ".join(sys.argv[1:])
if line.startswith("inspect"):
    keys = {"general.architecture": "m", "m.block_count": 3, "m.embedding_length": 64,
            "m.attention.head_count": 4, "m.attention.head_count_kv": 2}
    rows = [{"kind": "metadata", "name": name, "value": value} for name, value in keys.items()]
    print(json.dumps([*rows, {"kind": "tensor", "name": "w", "bytes": 1000}]))
elif line.startswith("devices"):
    print('[{"abilities": "threads=2 isa=fake"}]')
else:
    ballast = b"x" * BALLAST
    rate = next(RATES[flags] for flags in RATES if flags in line)
    if "-o json" in line:
        tests = 2 - line.count(" -p 0") - line.count(" -n 0")
        print(json.dumps([{"avg_ts": rate, "n_threads": 2}] * tests))
    else:
        print("| N_KV | S_PP t/s | S_TG t/s |", "|---|---|---|", "| 0 | 9 | 9 |", sep="\\n")
        print(f"| 64 | {4 * rate} | {rate} |")
"""


class Compare(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def engine(self, name: str, rates: dict[str, float], ballast: int = 0) -> str:
        """The flag that names a fake engine."""
        path = self.folder / name
        path.write_text(f"#!/usr/bin/env python3\nRATES = {rates}\nBALLAST = {ballast}\n{FAKE_ENGINE}")
        path.chmod(0o755)
        return f"--{name}={path}"

    def compare(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-B", "-m", "tools.bench", "m.gguf", "--rounds=1", "-n0", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_the_best_setting_of_the_fastest_peer_counts(self) -> None:
        result = self.compare(
            self.engine("keel", {"": 100}),
            self.engine("llama-cpp", {"-fa 1": 40}),
            self.engine("ik-llama-cpp", {"-rtr 1": 80, "-rtr 0": 50}),
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("| m | 100.0 | 40.0 | 80.0* | 1.25 |", result.stdout)

    def test_being_behind_fails(self) -> None:
        result = self.compare(self.engine("keel", {"": 99}), self.engine("llama-cpp", {"": 100}))
        self.assertEqual(result.returncode, 1)
        self.assertIn("0.990 times", result.stderr)

    def test_too_much_memory_fails(self) -> None:
        keel = self.engine("keel", {"": 2}, ballast=120_000_000)
        result = self.compare(keel, self.engine("llama-cpp", {"": 1}), "-d488", "-ojson")
        self.assertEqual(result.returncode, 1)
        (cell,) = json.loads(result.stdout)["cells"]
        # 1,000 tokens of 3 layers, keys and values, 2 heads of 16 values of 2 bytes.
        self.assertEqual(cell["bound_bytes"], 100_000_000 + 11 * (1000 + 1000 * 3 * 2 * 2 * 16 * 2) // 10)
        self.assertIn("too high", result.stderr)

    def test_a_failed_run_fails_and_the_others_go_on(self) -> None:
        result = self.compare(self.engine("keel", {"": 2}), self.engine("ik-llama-cpp", {"-rtr 0": 1}))
        self.assertEqual(result.returncode, 1)
        self.assertIn("ended with status 1", result.stderr)
        self.assertIn("| 2.0 | 1.0 | 2.00 |", result.stdout)

    def test_every_setting_runs_in_every_round(self) -> None:
        peer = self.engine("ik-llama-cpp", {"-rtr 0": 50, "-rtr 1": 80})
        result = self.compare(self.engine("keel", {"": 90}), peer, "--rounds=3", "-ojson")
        (cell,) = json.loads(result.stdout)["cells"]
        self.assertEqual([each["rates"] for each in cell["series"]], [[90] * 3, [50] * 3, [80] * 3])

    def test_depth_and_sequences_use_the_peers_other_programs(self) -> None:
        self.engine("llama-sweep-bench", {"-c 96 -ub 32 -n 8 --sweep-stride 2": 1})
        self.engine("llama-batched-bench", {"-npp 128 -ntg 8 -npl 3": 5})
        keel = self.engine("keel", {"-npl 3": 15, "-d 64": 8})
        result = self.compare(keel, self.engine("ik-llama-cpp", {}), "-p32", "-n8", "-d64", "--sequences=3")
        self.assertEqual(result.returncode, 0, result.stderr)
        for test, row in (
            ("pp32 @ d64", "8.0 | 4.0"),
            ("tg8 @ d64", "8.0 | 1.0"),
            ("tg8 x3 @ d128", "15.0 | 5.0"),
        ):
            self.assertRegex(result.stdout, rf"### {test}, .*\n\n.*\n.*\n" + re.escape(f"| m | {row}"))
