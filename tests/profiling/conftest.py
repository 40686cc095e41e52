import pytest

from tests.training.conftest import config, in_an_empty_folder  # noqa: F401


@pytest.fixture(autouse=True)
def _without_plots(request, monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr("salient.training.run_folder.plot_curves", lambda *_: None)
    if "picture" not in request.fixturenames:
        monkeypatch.setattr("salient.cli.profile.draw_timeline", lambda *_: None)


@pytest.fixture
def picture():
    """Lets a test draw its timeline."""
