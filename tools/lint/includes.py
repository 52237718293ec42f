"""The include-direction check: a layer includes only from itself and from the rows above it."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

ROWS = (
    ("base",),
    ("os",),
    ("tensor",),
    ("graph",),
    ("device",),
    ("comm",),
    ("plan",),
    ("exec",),
    ("kernels", "rpc/wire"),
    ("backends",),
    ("conformance",),
    ("rpc/worker",),
    ("rpc/ggml",),
    ("engine",),  # The public headers of the layers from here down.
    ("formats", "tokenizer", "jinja"),
    ("hub", "grammar", "sampling", "models"),
    ("convert", "placement", "cache"),
    ("runtime",),
    ("chat", "scheduler"),
    ("capi", "server"),
    ("cli",),
)
ROW_OF = {layer: row for row, layers in enumerate(ROWS) for layer in layers}
C_HEADERS = ("stdbool.h", "stddef.h", "stdint.h")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


@dataclass(frozen=True)
class Place:
    """Where a file stands. `backend` is X for a file under src/backends/X/."""

    layer: str
    public: bool
    backend: str | None


def place_of(spelling: str) -> Place:
    """The place of a file, from its path below src/, apps/ or include/."""
    parts = PurePosixPath(spelling).parts
    if parts == ("keel", "keel.h"):
        return Place("capi", True, None)
    public = parts[0] == "keel" and len(parts) > 1
    if public:
        parts = parts[1:]
    backend = parts[1] if parts[0] == "backends" and len(parts) > 2 and not public else None
    layer = "/".join(parts[:2]) if parts[0] == "rpc" else parts[0]
    return Place(layer, public, backend)


def objection(source: Place, spelling: str, quoted: bool) -> str | None:
    """Why a file at `source` may not include `spelling`, if it may not."""
    if ".." in PurePosixPath(spelling).parts:
        return "spell the path from src/ or include/"
    target = place_of(spelling)
    if target.layer not in ROW_OF or "/" not in spelling:
        if quoted:
            return "spell the path from src/ or include/"
        if source.public and ("." in spelling or "/" in spelling) and spelling not in C_HEADERS:
            return "a public header includes no third-party header"
        return None
    if source.public and not target.public:
        return "a public header includes no private one"
    if target.layer != source.layer and ROW_OF[target.layer] >= ROW_OF[source.layer]:
        return f"{target.layer} is not in a row above {source.layer}"
    # The files directly in src/backends list the built-in drivers, so they may include any of them.
    if source.backend and target.backend and source.backend != target.backend:
        return f"backend {source.backend} may not include backend {target.backend}"
    return None


def check(path: str, text: str) -> list[str]:
    """The violations in one file, whose path is relative to the project's root."""
    top, _, spelling = path.partition("/")
    if top not in ("src", "apps", "include"):
        return []
    source = place_of(spelling)
    if source.layer not in ROW_OF:
        return [f"{path}: {source.layer} is not a layer; give it a row in tools/lint/includes.py"]
    violations = []
    for number, line in enumerate(text.splitlines(), start=1):
        if (match := INCLUDE.match(line)) and (reason := objection(source, match[2], match[1] == '"')):
            violations.append(f"{path}:{number}: includes {match[2]}: {reason}")
    return violations
