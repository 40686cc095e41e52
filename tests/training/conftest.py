import pytest

from tests.training.runs import write_config


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_plots(request, monkeypatch):
    """Drawing would take most of these tests' time."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("salient.training.run_folder.plot_curves", lambda *_: None)


@pytest.fixture
def plots():
    """Lets a test's runs draw their curves."""


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path)
