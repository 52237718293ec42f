"""Runs the examples of the README and the docs, in a folder that has what they speak of."""

import json
import os
import re
import shutil
import tomllib
from contextlib import ExitStack

import pytest
from programs import BUILD, CACHE, KEEL, ROOT, address_of, reserved_port, run, started

LANGUAGES = {"sh", "python", "cpp", "cmake", "json", "toml", "yaml", "text"}

# These need a peer's programs, or would build or test Keel again. Their scripts must know their options.
CHECKED_BY_HELP = r"scripts/(compare|check-ggml)"
# These are what runs this test, what other tests here do, or the work of another program or machine.
NOT_RUN = r"scripts/(test|build)|cmake --preset|sudo |scp |llama-cli |keel rm |\.venv/bin/pip |cpack "
# One machine stands for all, and long runs are cut short.
REWRITES = {
    r"--host (small,big|small|big)": lambda match: "-n 2" if "," in match[1] else "",
    r"big:|0\.0\.0\.0:": "127.0.0.1:",
    r"^keel serve (?!.*--port)": "keel serve --port 8080 ",
    r"^curl ": "curl --fail --noproxy 127.0.0.1 ",
    r"^mpirun": "mpirun --allow-run-as-root --oversubscribe",
    r"cpu:numa=1": "cpu:numa=0",
    r"opencl:1": "reference",
    r"(keel (?:run|chat)) (?!.* -n \d+ *$)": r"\1 -n 4 ",
    r"keel bench (?!.*-r)": "keel bench -p 8 -n 2 -r 1 ",
    r"keel check (?!.*(--filter|-m ))": "keel check --filter matmul/Q8_0 ",
    r"^keel worker *$": "keel worker -p 50052",
    r"^scripts/run *$": f"{KEEL} run -hf HuggingFaceTB/SmolLM2-135M-Instruct -p x -n 1",
    r"(--pack \S+)": rf"\1 {BUILD}",
    r"(keel-cuda/check-cuda)": r"\1 --model model.gguf --prompt 4 --tokens 2 speed",
    r"(--benchmark_filter=\S+)": r"\1 --benchmark_list_tests",
}


def blocks(*languages):
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        assert {language for language, _ in fenced} <= LANGUAGES, page
        if chosen := [text for language, text in fenced if language in languages]:
            yield pytest.param(chosen, id=page.stem)


@pytest.fixture
def folder(tmp_path, model_file, installed):
    for name in ("model.gguf", "a.gguf", "b.gguf", "small.gguf", "granite.gguf", "MODEL"):
        shutil.copy(model_file, tmp_path / name)
    shutil.copytree(model_file.parent, tmp_path / "model-folder")
    shutil.copytree(installed, tmp_path / "keel", symlinks=True)
    (tmp_path / "build").mkdir()
    for name, target in {
        "build/release": BUILD,
        "examples": ROOT / "examples",
        "scripts": ROOT / "scripts",
    }.items():
        (tmp_path / name).symlink_to(target)
    return tmp_path


def environment_for(folder, page):
    emulators = {"cuda": BUILD / "tests/cuda/standin", "zdnn": BUILD / "tests/zdnn/1_1"}
    if "cuda:0" in page and not emulators["cuda"].exists():
        pytest.skip("built without CUDA")
    return os.environ | {
        "HOME": str(folder),
        "OMPI_MCA_orte_tmpdir_base": str(folder),
        "HF_HOME": os.environ.get("HF_HOME", str(CACHE / "huggingface")),
        "POCL_CACHE_DIR": str(CACHE / "pocl/kcache"),
        "MESA_SHADER_CACHE_DIR": str(CACHE),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PATH": f"{folder}/keel/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(
            str(path) for name, path in emulators.items() if f"--device {name}" in page
        ),
    }


@pytest.mark.parametrize("texts", blocks("sh"))
def test_commands(texts, folder, request):
    page = "".join(texts).replace("\\\n", " ")
    if "-hf " in page:
        request.getfixturevalue("hub_model")
    options = {"cwd": folder, "env": environment_for(folder, page)}
    exports = ""
    with ExitStack() as workers:
        ports = {
            port: str(workers.enter_context(reserved_port())) for port in ("50052", "50053", "8080", "8081")
        }
        for line in page.splitlines():
            command = re.sub(r"(^|\s)#.*", "", line).strip().removesuffix("&")
            if re.match(CHECKED_BY_HELP, command):
                script, *arguments = command.split()
                subcommand = [word for word in arguments if re.fullmatch("[a-z]+", word)][:1]
                known = "".join(run(ROOT / script, *words, "--help").stdout for words in ([], subcommand))
                assert [flag for flag in re.findall(r" (--?[a-z][\w-]*)", command) if flag not in known] == []
                continue
            if not command or re.match(NOT_RUN, command):
                continue
            for pattern, replacement in REWRITES.items():
                command = re.sub(pattern, replacement, command)
            command = re.sub("|".join(ports), lambda port: ports[port[0]], command)
            if command.startswith(("keel worker", "keel serve")):
                address_of(
                    workers.enter_context(started("bash", "-ec", f"{exports}exec {command}", **options))
                )
            else:
                run("bash", "-eo", "pipefail", "-c", exports + command, **options)
            if command.startswith("export "):
                exports += command + "\n"


@pytest.mark.usefixtures("hub_model")
@pytest.mark.parametrize("texts", blocks("python"))
def test_python(texts, wheel_environment):
    for text in texts:
        assert run(wheel_environment / "bin/python", "-c", text).stdout


@pytest.mark.parametrize(("language", "parse"), [("json", json.loads), ("toml", tomllib.loads)])
def test_settings_parse(language, parse):
    texts = [text for page in blocks(language) for text in page.values[0]]
    assert texts
    assert all(parse(text) for text in texts)


@pytest.mark.parametrize("texts", blocks("cpp", "cmake"))
def test_excerpts_are_from_the_sources(texts, request):
    def squeezed(text):
        return re.sub(r"//.*|\s", "", text)

    # The pages for contributors quote Keel itself, and those for users quote the examples.
    is_for_contributors = request.node.callspec.id.startswith("adding-")
    patterns = ("include/**/*.h", "src/**/*.*") if is_for_contributors else ("examples/*/*",)
    sources = squeezed("".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern)))
    assert [line for line in "".join(texts).splitlines() if squeezed(line) not in sources] == []
