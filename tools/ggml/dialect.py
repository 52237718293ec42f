"""Reports how the RPC protocol of a ggml source tree differs from the newest dialect that a worker speaks."""

import re
from dataclasses import dataclass
from pathlib import Path

from tools.bench.programs import BenchError

WORKER = Path(__file__).resolve().parents[2] / "src/rpc/ggml"

# For each enumeration: its list in names.h, and its file, name and prefix in ggml.
ENUMERATIONS = {
    "op": ("kOpNames", "include/ggml.h", "ggml_op", "GGML_OP_"),
    "unary op": ("kUnaryNames", "include/ggml.h", "ggml_unary_op", "GGML_UNARY_OP_"),
    "gated unit": ("kGluNames", "include/ggml.h", "ggml_glu_op", "GGML_GLU_OP_"),
    "type": ("kTypeNames", "include/ggml.h", "ggml_type", "GGML_TYPE_"),
    "command": ("kCommandNames", "src/ggml-rpc/ggml-rpc.cpp", "rpc_cmd", "RPC_CMD_"),
}


@dataclass(frozen=True)
class Protocol:
    version: str
    numbers: dict[str, dict[str, int]]  # By enumeration and name.


def find(pattern: str, path: Path) -> re.Match[str]:
    """Comments do not count."""
    source = re.sub(r"//[^\n]*|/\*.*?\*/", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    if match := re.search(pattern, source, re.DOTALL):
        return match
    raise BenchError(f"{path} has nothing like {pattern}")


def newest_dialect() -> Protocol:
    row = find(r'\{(\d+), (\d+), (\d+), (\d+), "([^"]*)"\},\s*\}\);', WORKER / "dialect.cpp")
    numbers = {}
    for kind, (constant, *_) in ENUMERATIONS.items():
        names = "".join(re.findall(r'"([^"]*)"', find(rf"{constant} =(.*?);", WORKER / "names.h")[1])).split()
        if kind == "op":
            names = [name for name in names if name not in row[5].split()]
        if kind == "command":
            names = names[: int(row[4])]
        numbers[kind] = {name: number for number, name in enumerate(names) if name != "-"}
    return Protocol(".".join(row.group(1, 2, 3)), numbers)


def protocol_in(tree: Path) -> Protocol:
    """The tree is ggml's own, or one that has it in the folder ggml, as llama.cpp does."""
    root = tree / "ggml" if (tree / "ggml/include").is_dir() else tree
    header = root / "include/ggml-rpc.h"
    parts = [find(rf"RPC_PROTO_{part}_VERSION\s+(\d+)", header)[1] for part in ("MAJOR", "MINOR", "PATCH")]
    numbers: dict[str, dict[str, int]] = {}
    for kind, (_, file, enumeration, prefix) in ENUMERATIONS.items():
        body = find(rf"enum {enumeration}\b[^{{;(),]*\{{(.*?)\}}", root / file)[1]
        numbers[kind] = {}
        number = -1
        for name, given in re.findall(rf"{prefix}(\w+)\s*(?:=\s*(\d+))?", body):
            number = int(given) if given else number + 1
            if name != "COUNT" and (kind, name) != ("command", "NONE"):  # Neither is ever sent.
                numbers[kind][name] = number
    return Protocol(".".join(parts), numbers)


def differences(own: Protocol, other: Protocol) -> list[str]:
    lines = [] if own.version == other.version else [f"the version is {other.version}, not {own.version}"]
    for kind, known in own.numbers.items():
        found = other.numbers[kind]
        lines += [f"the {kind} {name} is new, as {found[name]}" for name in found if name not in known]
        lines += [f"the {kind} {name} is gone" for name in known if name not in found]
        runs: list[tuple[int, list[str]]] = []  # Neighbours that have moved equally far.
        for name in (name for name in known if name in found):
            if not runs or runs[-1][0] != found[name] - known[name]:
                runs.append((found[name] - known[name], []))
            runs[-1][1].append(name)
        for shift, names in runs:
            which = f"{kind} {names[0]} has" if len(names) == 1 else f"{kind}s {names[0]} to {names[-1]} have"
            lines += [f"the {which} moved by {shift:+}"] if shift else []
    return lines


def check_dialect(tree: Path) -> None:
    own = newest_dialect()
    if lines := differences(own, protocol_in(tree)):
        raise BenchError("\n  ".join([f"the tree differs from ggml-{own.version}:", *lines]))
    print(f"The tree has the version, ops, types and commands of ggml-{own.version}.")
