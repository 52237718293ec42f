"""Compares Keel with transformers and llama.cpp, and records values for the ordinary tests."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tools.oracle.configs import CONFIGS
from tools.oracle.encoder_folders import ENCODERS
from tools.oracle.programs import Keel, ProgramError
from tools.oracle.report import Report

ROOT = Path(__file__).resolve().parents[2]
CHECKS = ("tiny", "adapters", "encoders", "real", "perplexity", "divergence", "quantizer")
MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/oracle",
        description=__doc__,
        epilog="KEEL_ORACLE_PYTHON names a Python with transformers, sentence-transformers and PEFT, "
        "and KEEL_ORACLE_LLAMA_CPP "
        "the folder of llama.cpp's programs. Whichever is unset is installed with micromamba.",
    )
    parser.add_argument(
        "--keel", type=Path, default=ROOT / "build/release/bin/keel", help="default: build/release/bin/keel"
    )
    parser.add_argument("--device", default="cpu", help="Keel's device (default: %(default)s)")
    parser.add_argument("--only", choices=CHECKS, action="append", help="run this check alone; may repeat")
    parser.add_argument(
        "--model", action="append", help=f"a hub name or a folder; may repeat (default: {', '.join(MODELS)})"
    )
    parser.add_argument(
        "--text",
        type=Path,
        default=Path("/usr/share/common-licenses/GPL-3"),
        help="for perplexity and tokenizing (default: %(default)s)",
    )
    parser.add_argument("--chunks", type=int, default=4, help="of 512 tokens, to score (default: 4)")
    parser.add_argument(
        "--tiny", action="append", choices=CONFIGS, metavar="NAME", help="only this tiny model"
    )
    parser.add_argument(
        "--llama-cpp-source", type=Path, help="also check the files that its converter writes"
    )
    parser.add_argument(
        "--record", action="store_true", help="rewrite the values in tests/integration/recorded"
    )
    arguments = parser.parse_args()
    if not shutil.which(arguments.keel):
        parser.error(f"{arguments.keel} is not a program. Run scripts/build, or give --keel.")
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file. Give --text.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # These load PyTorch, which --help does not need.
    from tools.oracle import adapters, converted, converter, divergence, encoders, real, tiny

    checks = arguments.only or CHECKS
    keel = Keel(arguments.keel, arguments.device)
    record = ROOT / "tests/integration/recorded" if arguments.record else None
    report = Report()
    with tempfile.TemporaryDirectory(prefix="keel-oracle-") as scratch_name:
        scratch = Path(scratch_name)
        if "tiny" in checks:
            for name in arguments.tiny or CONFIGS:
                with report.failing_on((ProgramError, KeyError, ValueError, AssertionError), name):
                    tiny.check(name, keel, scratch, report, record)
                    converted.check_logits(name, keel, scratch, report)
                    if arguments.llama_cpp_source:
                        converter.check(name, arguments.llama_cpp_source, keel, scratch, report)
            with report.failing_on(ProgramError, "MXFP4"):
                tiny.check_mxfp4(keel, scratch, report)
        for name in (arguments.tiny or CONFIGS) if "adapters" in checks else ():
            with report.failing_on((ProgramError, ValueError), name):
                adapters.check(name, keel, scratch, report)
        for name in ENCODERS if "encoders" in checks else ():
            with report.failing_on(ProgramError, name):
                encoders.check_tiny(name, keel, scratch, report, record)
        for name in encoders.PUBLISHED if "encoders" in checks else ():
            with report.failing_on((ProgramError, OSError), name):
                encoders.check_published(name, arguments.text, keel, scratch, report, record)
        for name in (arguments.model or MODELS) if set(checks) - {"tiny", "adapters", "encoders"} else ():
            with report.failing_on((ProgramError, OSError), name):
                model = real.Published(name)
                if record and model.label == Path(MODELS[0]).name:
                    real.record(model, MODELS[0], record)
                if "real" in checks:
                    real.check_outputs(model, arguments.text, keel, scratch, report)
                if "perplexity" in checks:
                    real.check_perplexity(model, arguments.text, arguments.chunks, keel, scratch, report)
                if "divergence" in checks:
                    divergence.check(model, arguments.text, arguments.chunks, keel, scratch, report)
                if "quantizer" in checks:
                    converted.check_quantizer(
                        model.folder, arguments.text, arguments.chunks, keel, scratch, report
                    )
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
