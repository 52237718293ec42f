import pytest
from programs import fetch_hub_model
from random_model import write_model
from servers import SANITIZER, serving


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_model(folder)
    return folder


@pytest.fixture(scope="session")
def server(model):
    with serving("-m", model, "--device", "cpu", "-c", 2048, "--deterministic", "-a", "tiny") as started:
        yield started


@pytest.fixture(scope="module")
def real():
    if SANITIZER:
        pytest.skip("too slow with sanitizers")
    with serving("-hf", fetch_hub_model(), "-c", 512) as started:
        yield started.client()
