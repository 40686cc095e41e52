import pytest

from salient.cli.main import main
from tests.training.runs import USER_MODELS, cli, settings


@pytest.mark.parametrize("width", [10**6, 10**9, 2**63 - 1])
@pytest.mark.parametrize("name", ["GraphSAGE", "GAT", "GIN", "SAGERI"])
def test_a_model_too_wide_for_the_memory_is_refused(config, name, width):
    changes = f"model.name={name}", f"model.hidden_channels={width}", "loader.fanout=[2,2,2]"
    with pytest.raises(MemoryError, match=f"model.hidden_channels {width}, {name} needs more"):
        cli("train", config, *settings(*changes))


@pytest.mark.parametrize("width", [10**15, 2**62])
def test_a_failed_allocation_is_explained(config, monkeypatch, width):
    changes = settings(f"model.name={USER_MODELS}:PygLayers", f"model.hidden_channels={width}")
    monkeypatch.setattr("sys.argv", ["salient", "train", str(config), *changes])
    with pytest.raises(SystemExit, match=r"not enough memory\. Lower model\.hidden_channels"):
        main()
