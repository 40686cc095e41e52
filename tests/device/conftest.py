import pytest

from salient.pipeline import accelerator
from tests.device.simulated import SimulatedAccelerator


@pytest.fixture
def simulated(monkeypatch):
    """The device that loaders get for `device="cuda"` and for `pin_memory=True`."""
    device = SimulatedAccelerator()
    monkeypatch.setattr(accelerator, "open_device", lambda _: device)
    monkeypatch.setattr(accelerator, "open_for_pinning", lambda: device)
    yield device
    device.stop()
