"""Reads the CUDA kernels' machine code: their registers, and the instructions in their hot loops."""

import os
import re
import subprocess
import sysconfig
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"

# How many weights of one thread each instruction multiplies, by one tile of x or by one token.
WEIGHTS_IN = {"IDP": 4, "IMMA.16832": 16, "IMMA.16816": 8, "IMMA.8816": 4, "HMMA.16816": 8, "HMMA.1688": 4}


@dataclass(frozen=True)
class Loop:
    instructions: int
    products: int  # Weights times tiles, in one trip of one thread.


def dump(modules: Path, kernel: str, architecture: int, option: str) -> str:
    typed = re.fullmatch(r"keel_(?:matvec|small_batch|batch|expand|gather)_(\w+)", kernel)
    image = modules / f"{typed[1] if typed else 'common'}.fatbin"
    command = [str(TOOLS / "cuobjdump"), option, "-arch", f"sm_{architecture}", "-fun", kernel, str(image)]
    environment = {**os.environ, "NVDISASM_PATH": str(TOOLS)}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


@cache
def registers(modules: Path, kernel: str, architecture: int) -> int:
    return int(re.findall(r"REG:(\d+)", dump(modules, kernel, architecture, "-res-usage"))[0])


def products_in(opcodes: list[str], is_matvec: bool) -> int:
    counts = Counter(name for opcode in opcodes for name in WEIGHTS_IN if opcode.startswith(name))
    if counts:
        return sum(WEIGHTS_IN[name] * count for name, count in counts.items())
    # Float weights take one FFMA each for a token. In a batch, a warp takes one for each use of a tile.
    return sum(opcode.startswith("FFMA") for opcode in opcodes) // (1 if is_matvec else 8)


@cache
def hot_loops(modules: Path, kernel: str, architecture: int) -> list[Loop]:
    """The innermost loops that load weights and multiply them."""
    text = dump(modules, kernel, architecture, "-sass")
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?(\S+)([^;]*);", text)
    code = [(int(address, 16), opcode, operands) for address, opcode, operands in lines]
    jumps = [
        (int(re.findall(r"0x\w+", to)[-1], 16), at) for at, opcode, to in code if opcode.startswith("BRA")
    ]
    spans = [(start, end) for start, end in jumps if start < end]
    loops = []
    for start, end in spans:
        opcodes = [opcode for at, opcode, _ in code if start <= at <= end]
        is_innermost = not any(start <= a and b <= end and (a, b) != (start, end) for a, b in spans)
        reads_weights = any(re.match(r"LDG.*128.*CONSTANT", opcode) for opcode in opcodes)
        products = products_in(opcodes, "matvec" in kernel)
        if is_innermost and reads_weights and products >= 8:
            loops.append(Loop(len(opcodes), products))
    return loops


def instructions_per_weight(modules: Path, kernel: str, architecture: int, tiles: int) -> float:
    """For one thread, in the loop for this many tiles of x. matvec has none."""
    loops = hot_loops(modules, kernel, architecture)
    if "keel_batch" in kernel:
        # Its loops take 1, 2, 4 and 8 tiles, and each further tile shares the cost of decoding.
        if len(loops) != 4:
            raise ValueError(f"{kernel} has {len(loops)} hot loops, where 4 were expected")
        loops = [sorted(loops, key=lambda loop: -loop.instructions / loop.products)[tiles.bit_length() - 1]]
    return max(tiles, 1) * sum(loop.instructions for loop in loops) / sum(loop.products for loop in loops)
