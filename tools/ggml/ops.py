"""Points ggml's test-backend-ops at a worker."""

import csv
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from tools.bench.programs import BenchError, run
from tools.ggml.peers import Peers

FOREIGN_TYPE = r"=(q8_1|q8_K|i8|i16|f64)\b"
ENCODED = r"(q\d|iq|tq|mxfp|nvfp|f8)\w*"
UNCACHED = rf"(?!q8_0){ENCODED}"
INTEGERS = r"type=i(32|64)"

ELEMENTWISE = (
    "SCALE CLAMP SQR SQRT LOG ABS SGN NEG STEP TANH RELU SIGMOID GELU GELU_QUICK GELU_ERF SILU EXP "
    "SOFTPLUS REGLU GEGLU SWIGLU SWIGLU_OAI GEGLU_ERF GEGLU_QUICK SWIGLU_CLAMP ADD SUB MUL DIV FILL DUP "
    "CONT"
)
WHOLE = (
    "ARANGE SUM SUM_ROWS CUMSUM ARGMAX ARGSORT TOP_K TOP_K_MASK NORM RMS_NORM L2_NORM SOFT_MAX ADD_ID "
    "GET_ROWS MUL_MAT MUL_MAT_HADAMARD MUL_MAT_PREC_SRC1_BF16 MUL_MAT_PREC_SRC1_BF16_SRC0 "
    "MUL_MAT_PREC_SRC1_F32 MUL_MAT_W4A8 MUL_MAT_W4A4 MUL_MAT_ID MUL_MAT_ID_W4A8 MUL_MAT_ID_W4A4 "
    "FLASH_ATTN_EXT LIGHTNING_INDEXER SSM_CONV DSV4_HC_PRE"
)
# These cases are small graphs of several ops.
GRAPHS = (
    "ADD_ADD ADD_RMS_NORM ADD_RMS_NORM_MUL GATED_DELTA_NET_CACHE_FUSION L2_NORM_BATCH MOE_REDUCE "
    "MUL_MAT_ADD MUL_MAT_FUSION MUL_MAT_FUSION_W4A8 MUL_MAT_ID_FUSION MUL_MAT_ID_SHARED NORM_MUL_ADD "
    "NORM_SCALE RELU_SQR RMS_NORM_MUL_ADD RMS_NORM_SCALE SOFTCAP SSM_CONV_BIAS_SILU SSM_SCAN_CACHE_FUSION "
    "SSM_SCAN_ROLLBACK TOPK_MOE TOPK_QSA"
)
VISION = r"mode=24,"

# Each name, and the cases of it that a worker refuses. docs/ggml-rpc.md says the same in words.
REFUSED: dict[str, str] = {
    **dict.fromkeys(ELEMENTWISE.split(), rf"type={ENCODED},ne"),
    **dict.fromkeys(f"{WHOLE} {GRAPHS}".split(), ""),
    **dict.fromkeys(("CONCAT", "REPEAT"), rf"{INTEGERS}|type={ENCODED}"),
    **dict.fromkeys(("ROPE", "ROPE_SET_ROWS", "RMS_NORM_MUL_ROPE"), VISION),
    "CPY": rf"type_dst={UNCACHED}|type_src=(?!f32)\w+,type_dst=q8_0",
    "SET_ROWS": f"type_dst={UNCACHED}",
    "PAD": "circular=1",
    "GATED_DELTA_NET": "kda=1",
    "SSM_SCAN": "head_dim=1,",
    "DSV4_HC_POST": "identity=0",
}


def pattern_for(op: str) -> str:
    return "^(?!.*({}))".format("|".join(filter(None, (FOREIGN_TYPE, REFUSED[op]))))


def listed_cases(program: Path) -> Counter[str]:
    """How many cases of each op ggml's CPU can check, and a worker accepts. Small graphs are not listed."""
    rows = csv.DictReader(run(program, "support", "-b", "CPU", "--output", "csv").text.splitlines())
    known = (row for row in rows if row["op_name"] in REFUSED and row["supported"] == "1")
    return Counter(
        row["op_name"] for row in known if re.search(pattern_for(row["op_name"]), row["op_params"])
    )


def passed_cases(program: Path, backend: Path, port: int, op: str, listed: int) -> int:
    """One process for each op, because a refusal ends the client."""
    outcome = subprocess.run(
        [str(program), "test", "-b", "RPC0", "-o", op, "-p", pattern_for(op)],
        env=os.environ | {"GGML_BACKEND_PATH": str(backend), "KEEL_GGML_WORKER": f"127.0.0.1:{port}"},
        capture_output=True,
        text=True,
        check=False,
    )
    counts = re.search(r"(\d+)/(\d+) tests passed", outcome.stdout)
    # The program also exits with 0 when it has skipped cases.
    if outcome.returncode == 0 and counts and counts[1] == counts[2] and int(counts[1]) >= max(listed, 1):
        return int(counts[1])
    lines = outcome.stdout.splitlines()
    lines = [line for line in lines if "FAIL" in line] or lines[-2:]
    heading = f"{op} did not pass its {listed} listed cases (status {outcome.returncode}):"
    raise BenchError("\n".join([heading, *lines[:10]]))


def check_ops(peers: Peers, program: Path, ops: list[str], count: int | None) -> None:
    backend = peers.keel.parent.parent / "bench" / "libkeel_ggml_backend.so"
    listed = listed_cases(program)
    failures = []
    total = 0
    with peers.worker() as port:
        for op in ops or REFUSED:
            try:
                passed = passed_cases(program, backend, port, op, listed[op])
            except BenchError as failure:
                failures.append(str(failure))
                continue
            total += passed
            print(f"{op}: {passed}", flush=True)
    print(f"{total} cases passed on {peers.device}")
    if count is not None and total != count:
        failures.append(f"{count} cases should have passed")
    if failures:
        raise BenchError("\n".join(failures))
