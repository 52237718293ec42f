import json
import os
import re
import urllib.request
from pathlib import Path

import pytest
from programs import BUILD, KEEL, ROOT, address_of, run, started


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    work = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", work)
    (package,) = work.glob("keel_*.deb")
    assert "libpcre2-8-0" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("apt-get", "install", "--simulate", package)
    run("dpkg-deb", "--extract", package, work / "root")
    return work / "root/usr"


def continuation(program, model, *flags, **options):
    return run(program, "run", "-m", model, "-p", "Hello", "-n", 16, "--temp", 0, *flags, **options).stdout


@pytest.mark.parametrize("way", ["installed", "deb", "wheel_environment", "git_environment"])
def test_the_command_runs_a_model_alone_on_a_worker_and_as_a_server(way, request, model_file):
    program = request.getfixturevalue(way) / "bin/keel"
    expected = continuation(KEEL, model_file)
    assert len(expected) == 16
    assert continuation(program, model_file) == expected
    with started(program, "worker", "--listen", "127.0.0.1:0", "--device", "cpu") as worker:
        assert continuation(program, model_file, "--rpc", address_of(worker)) == expected
        assert str(BUILD) not in Path(f"/proc/{worker.pid}/maps").read_text()
    with started(program, "serve", "-m", model_file, "--port", 0, "--temp", 0) as server:
        url = f"http://{address_of(server)}/v1/completions"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, b'{"prompt": "Hello"}'
        ) as reply:
            assert json.load(reply)["choices"][0]["text"] == expected


def test_the_module_from_git_needs_no_other_package(git_environment, model_file):
    code = "import keel, sys; model = keel.Model(sys.argv[1])\n"
    code += "print(model.generate('Hello', max_tokens=16, temperature=0), end='')"
    assert run(git_environment / "bin/python", "-c", code, model_file).stdout == continuation(
        KEEL, model_file
    )


def test_the_wheel_carries_its_small_libraries(wheel_environment):
    package = next(wheel_environment.glob("lib/*/site-packages/keel"))
    found = set()
    for binary in (package / "bin/keel", *package.glob("_keel*.so"), *package.glob("lib/keel/*.so")):
        for name, path in re.findall(r"lib(fmt|pcre2|utf8proc)\S* => (\S+)", run("ldd", binary).stdout):
            assert Path(path).resolve().parent == (package / "lib").resolve(), binary
            found.add(name)
    assert found == {"fmt", "pcre2", "utf8proc"}


def test_the_c_example(installed, model_file, tmp_path):
    library = next(installed.glob("**/libkeel.so")).parent
    variables = os.environ | {"PKG_CONFIG_PATH": str(library / "pkgconfig"), "LD_LIBRARY_PATH": str(library)}
    flags = run("pkg-config", "--cflags", "--libs", "keel", env=variables).stdout.split()
    strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
    run("cc", *strict, ROOT / "examples/c/generate.c", *flags, "-o", tmp_path / "generate")
    assert run(tmp_path / "generate", model_file, "Hello", env=variables).stdout == continuation(
        KEEL, model_file
    )
    assert "absent.gguf" in run(tmp_path / "generate", "absent.gguf", "x", env=variables, check=False).stderr


def test_the_cpp_example(installed, tmp_path):
    run("cmake", "-S", ROOT / "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "two_devices", "cpu", "hostile:decline=0").stdout.split() == ["7", "10", "17", "24"]


def test_the_library_exports_the_public_api_and_nothing_else(installed):
    def functions(library):
        lines = run("nm", "--dynamic", "--defined-only", "--demangle", library).stdout.splitlines()
        return {re.sub(r"\[abi:\w+]|\(.*", "", line.split(maxsplit=2)[2]) for line in lines if " T " in line}

    headers = "".join(path.read_text() for path in installed.glob("include/keel/**/*.h"))
    declared = set(re.findall(r"(\w+)[(=]", headers))
    library = next(installed.glob("**/libkeel.so"))
    assert "[libkeel.so.0]" in run("readelf", "--dynamic", library).stdout
    exported = functions(library)
    assert {name for name in exported if re.findall(r"\w+", name)[-1] not in declared} == set()
    assert set(re.findall(r"^\w.* (keel_\w+)\(", headers, re.MULTILINE)) <= exported
    classes = "|".join(
        re.findall(r"^(?:class|struct) (?:\[\[\w+]] )?(\w+)(?: :.*)? {", headers, re.MULTILINE)
    )
    members = {
        name
        for name in functions(BUILD / "lib/libkeel_unhidden.so")
        if re.fullmatch(rf"keel::({classes})::\w+", name)
    }
    assert members - exported == set()
