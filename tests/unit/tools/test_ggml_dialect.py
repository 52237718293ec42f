import tempfile
import unittest
from pathlib import Path

from tools.bench.programs import BenchError
from tools.ggml.dialect import ENUMERATIONS, differences, newest_dialect, protocol_in


def write_tree(root, version, numbers):
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    texts = {"include/ggml-rpc.h": "".join(f"#define RPC_PROTO_{part}_VERSION  {n}\n" for part, n in parts)}
    for kind, (_, file, enumeration, prefix) in ENUMERATIONS.items():
        lines, last = [], -1
        for name, number in sorted(numbers[kind].items(), key=lambda item: item[1]):
            value = "" if number == last + 1 else f" = {number}"
            lines.append(f"  {prefix}{name}{value},  // {prefix}REMOVED = 7, {{}}\n")
            last = number
        use = f"void f(enum {enumeration} x);\n"
        texts[file] = texts.get(file, "") + f"{use}enum {enumeration} {{\n{''.join(lines)}{prefix}COUNT }};\n"
    for file, text in texts.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(text)


class Dialect(unittest.TestCase):
    def report(self, version, numbers, folder="."):
        with tempfile.TemporaryDirectory() as tree:
            write_tree(Path(tree) / folder, version, numbers)
            return differences(newest_dialect(), protocol_in(Path(tree)))

    def test_reads_the_newest_table(self):
        own = newest_dialect()
        self.assertEqual(own.version, "10.0.2")
        self.assertEqual(own.numbers["op"]["FLASH_ATTN_EXT"], 71)
        self.assertEqual(own.numbers["type"]["F8_E4M3"], 43)
        self.assertEqual(len(own.numbers["command"]), 23)
        self.assertEqual(self.report(own.version, own.numbers, "ggml"), [])

    def test_reports_each_kind_of_difference(self):
        numbers = newest_dialect().numbers
        numbers["op"] |= {"FRESH": 99, "SLEEP": 100, "SIGMOID_BACK": 101}
        del numbers["type"]["Q4_1"]
        numbers["command"]["PING"] = 23
        self.assertEqual(
            self.report("11.0.0", numbers),
            [
                "the version is 11.0.0, not 10.0.2",
                "the op FRESH is new, as 99",
                "the ops SLEEP to SIGMOID_BACK have moved by +1",
                "the type Q4_1 is gone",
                "the command PING is new, as 23",
            ],
        )

    def test_names_a_file_that_it_cannot_understand(self):
        with tempfile.TemporaryDirectory() as tree:
            (Path(tree) / "include").mkdir()
            (Path(tree) / "include/ggml-rpc.h").write_text("")
            with self.assertRaisesRegex(BenchError, "ggml-rpc.h"):
                protocol_in(Path(tree))
