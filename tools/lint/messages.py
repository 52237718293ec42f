"""The check that the library's messages name no flag or command of the `keel` program."""

import re

# Comments and character literals are matched too, so that a quote inside them starts no string.
TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\])'|R"(\w*)\((?P<raw>.*?)\)\1"|"(?P<plain>(?:\\.|[^"\\\n])*)\"""",
    re.DOTALL,
)
FLAG_OR_COMMAND = re.compile(r"(?<![^\s(\[/'`])(?:--[a-z][a-z-]*|-[a-z]+(?![\w-])|keel [a-z]+(?: 1)?)")
# The shell's limits bind a program that embeds the library too.
SHELL_LIMIT = re.compile(r"ulimit -[a-z](?: (?:or|and) -[a-z])?")
# An option of OpenCL's compiler, a number, and the salt of the workers' keys.
HARMLESS = ("-w", "-inf", "keel worker 1")
ADVICE = "give the failure a Cause, and add the remedy in apps/cli/output/remedies.cpp"


def check(path: str, text: str) -> list[str]:
    """The violations in one file, whose path is relative to the project's root."""
    if not path.startswith(("src/", "include/", "python/")):
        return []
    violations = []
    for token in TOKEN.finditer(text):
        for name in FLAG_OR_COMMAND.findall(SHELL_LIMIT.sub("", token["raw"] or token["plain"] or "")):
            if name not in HARMLESS:
                number = text.count("\n", 0, token.start()) + 1
                violations.append(f"{path}:{number}: the library names '{name}': {ADVICE}")
    return violations
