"""Each way to get Keel, made once from a copy of the sources that is gone before it is used."""

import importlib
import os
import shutil
import sys

import pytest
from programs import BUILD, KEEL, ROOT, fetch_hub_model, run
from random_model import write_model


def copy_sources(folder):
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns("build", ".git", ".venv", ".*_cache"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    run("cmake", "--install", BUILD, "--prefix", home / "first")
    return (home / "first").rename(home / "keel")


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "venv", "--system-site-packages", work / "venv")
    run(work / "venv/bin/pip", "wheel", "--wheel-dir", work, copy_sources(work / "sources"))
    shutil.rmtree(work / "sources")
    run(work / "venv/bin/pip", "install", "--no-index", *work.glob("keel_runtime-*.whl"))
    return work / "venv"


@pytest.fixture(scope="session")
def git_environment(tmp_path_factory):
    work = tmp_path_factory.mktemp("git")
    sources = copy_sources(work / "sources")
    for command in ("init", "add --all", "-c user.name=Keel -c user.email= commit --message=Sources"):
        run("git", *command.split(), cwd=sources)
    run(sys.executable, "-m", "venv", work / "venv")
    # Like a conda environment, this one is on PATH and has its own fmt, which the build must pass over.
    decoy = work / "venv/lib/cmake/fmt"
    decoy.mkdir(parents=True)
    (decoy / "fmt-config.cmake").write_text('message(FATAL_ERROR "The fmt of the environment was chosen")')
    (decoy / "fmt-config-version.cmake").write_text("set(PACKAGE_VERSION_COMPATIBLE TRUE)")
    variables = os.environ | {"PATH": f"{work}/venv/bin:{os.environ['PATH']}"}
    run(work / "venv/bin/pip", "install", f"git+{sources.as_uri()}", env=variables)
    shutil.rmtree(sources)
    return work / "venv"


@pytest.fixture(scope="session")
def keel(wheel_environment):
    sys.path.insert(0, str(next(wheel_environment.glob("lib/*/site-packages"))))
    return importlib.import_module("keel")


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_model(folder)
    run(KEEL, "convert", "-m", folder, "--out", folder / "model.gguf")
    return folder / "model.gguf"


@pytest.fixture(scope="session")
def hub_model():
    return fetch_hub_model()
