"""Points ggml's test-backend-ops at a worker."""

import os
import re
import subprocess
from pathlib import Path

from tools.bench.programs import BenchError
from tools.ggml.peers import Peers

FOREIGN_TYPE = r"=(q8_1|q8_K|i8|i16|f64)\b"
BLOCKS = r"(q\d|iq|tq|mxfp|nvfp|f8)\w*"
UNCACHED = rf"(?!q8_0){BLOCKS}"

# Each op, and the cases of it that a worker refuses. docs/ggml-rpc.md says the same in words.
REFUSED: dict[str, str] = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "SCALE", "CLAMP", "SUM_ROWS", "NORM", "RMS_NORM"), ""),
    **dict.fromkeys(("SILU", "GELU", "RELU", "SWIGLU", "GEGLU", "REGLU", "ARGSORT", "TOP_K"), ""),
    **dict.fromkeys(("DUP", "CONT", "MUL_MAT", "MUL_MAT_ID"), ""),
    "CPY": rf"type_dst={UNCACHED}|type_src=(?!f32)\w+,type_dst=q8_0|type_dst=q8_0.*permute_dst=\[(?!0,0,0,0)"
    r"|type_src=i32,type_dst=(?!i32)|type_src=(?!i32)\w+,type_dst=i32",
    "GET_ROWS": "type=i32",
    "SET_ROWS": f"type={UNCACHED}",
    "ROPE": r"mode=(?![02],)",
    "SOFT_MAX": "sinks=1",
    "FLASH_ATTN_EXT": r"sinks=1|logit_softcap=(?!0\.0+,)",
}


def passed_cases(program: Path, backend: Path, port: int, op: str) -> int:
    """One process for each op, because a refusal ends the client."""
    refused = "|".join(filter(None, (FOREIGN_TYPE, REFUSED[op])))
    outcome = subprocess.run(
        [str(program), "test", "-b", "RPC0", "-o", op, "-p", f"^(?!.*({refused}))"],
        env=os.environ | {"GGML_BACKEND_PATH": str(backend), "KEEL_GGML_WORKER": f"127.0.0.1:{port}"},
        capture_output=True,
        text=True,
        check=False,
    )
    counts = re.search(r"(\d+)/(\d+) tests passed", outcome.stdout)
    # The program also exits with 0 when it has tested nothing.
    if outcome.returncode == 0 and counts and counts[1] == counts[2] != "0":
        return int(counts[1])
    lines = [line for line in outcome.stdout.splitlines() if "FAIL" in line] or outcome.stdout.splitlines()[
        -2:
    ]
    raise BenchError("\n".join([f"{op} did not pass (status {outcome.returncode}):", *lines[:10]]))


def check_ops(peers: Peers, program: Path, ops: list[str]) -> None:
    backend = peers.keel.parent.parent / "bench" / "libkeel_ggml_backend.so"
    failures = []
    total = 0
    with peers.worker() as port:
        for op in ops or REFUSED:
            try:
                count = passed_cases(program, backend, port, op)
            except BenchError as failure:
                failures.append(str(failure))
                continue
            total += count
            print(f"{op}: {count}", flush=True)
    print(f"{total} cases passed on {peers.device}")
    if failures:
        raise BenchError("\n".join(failures))
