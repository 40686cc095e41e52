from pathlib import Path

import pytest
import yaml

from salient.training.config import CHOOSABLE, Config
from salient.training.config_file import dump_config, flatten, load_config
from tests.support import run_script
from tests.training.runs import ROOT

TEXT = "# Café\ntrain:\n  epochs: 7\n  learning_rate: 1e-3\nloader:\n  fanout: [4, 2]\n"


def read(text, *overrides, encoding="utf-8"):
    Path("config.yaml").write_bytes(text.encode(encoding))
    return load_config(Path("config.yaml"), overrides)


def test_the_demo_config_lists_every_default_and_the_docs_every_key():
    path = ROOT / "configs" / "demo.yaml"
    assert load_config(path) == load_config(None) == Config()
    listed, manual = yaml.safe_load(path.read_text()), (ROOT / "docs" / "config.md").read_text()
    for key in flatten(Config()):
        section, _, name = key.rpartition(".")
        assert section == "data" or key in CHOOSABLE or name in listed.get(section, listed)
        assert f"`{key}`" in manual


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_shipped_configs_survive_being_written(path):
    config = load_config(path, ["model.args={tag: '1e3', rate: 1e-8, sizes: [1, 2]}"])
    assert config.model.args == {"tag": "1e3", "rate": 1e-8, "sizes": [1, 2]}
    assert flatten(read(dump_config(config))) == flatten(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, newline):
    config = read(TEXT.replace("\n", newline), encoding=encoding)
    assert (config.train.epochs, config.train.learning_rate) == (7, 0.001)
    assert config.loader.fanout == [4, 2]


def test_pasted_spaces_and_quoted_numbers():
    assert read(TEXT.replace(" ", "\xa0")) == read(TEXT)
    quoted = 'version: "1"\ntrain: {epochs: "7", learning_rate: "1e-3"}\nloader: {fanout: ["4", 2]}'
    assert read(quoted) == read(TEXT)


def test_overrides_win_and_paths_are_written_absolute(tmp_path):
    config = read(TEXT, "train.epochs=2", "data.path=here", "model.name=nets/mine.py:Net")
    assert (config.train.epochs, config.train.learning_rate) == (2, 0.001)
    config = read(dump_config(config))
    assert config.data.path == str(tmp_path / "here")
    assert config.model.name == f"{tmp_path}/nets/mine.py:Net"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epohcs: 3}", r"unknown key train\.epohcs\. Did you mean train\.epochs\?"),
        ("train: {batch_size: 3}", r"Did you mean loader\.batch_size\?"),
        ("modle: {}", r"Did you mean model\?"),
        ("train: {epochs: 2.5}", "train.epochs must be an integer, but is 2.5"),
        ("train: {epochs: '2.5'}", "train.epochs must be an integer"),
        ("train: {epochs: true}", "train.epochs must be an integer"),
        ("train: {epochs: 0}", "train.epochs must be at least 1"),
        ("train: {learning_rate: .nan}", "must be a number"),
        ("train: {task: links}", "train.task must be one of .* 'link'"),
        ("train: {eval_negatives: 0}", "must be at least 1 or one of 'all', but is 0"),
        ("loader: {fanout: [1, a]}", "Each of loader.fanout must be an integer, but is 'a'"),
        ("train: {negatives: in_batch, num_negatives: 3}", "needs drawn negatives"),
        ("train: 3", "train must be a section"),
        ("model: {dropout: 1}", "model.dropout must be below 1"),
        ("model: {args: [1]}", "model.args must be a section of keys"),
        ("loader: {fanout: []}", "an entry per layer"),
        ("loader: {eval_fanout: [1]}", "as long as loader.fanout"),
        ("seed: 1\nseed: 2", "line 2, is not valid YAML: the key 'seed' is repeated"),
        ("seed: [1", "is not valid YAML"),
        ("version: 2", "has version 2, but this release reads version 1"),
        ("- 1", "must hold lines of 'key: value'"),
    ],
)
def test_bad_configs(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [("epochs", "takes key=value"), ("train.epochs.max=1", "epochs is not a section")],
)
def test_bad_overrides(override, message):
    with pytest.raises(ValueError, match=message):
        read(TEXT, override)


@pytest.mark.slow
def test_a_users_mistake_is_one_line_and_a_failing_status():
    outcome = run_script(f"""
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        from salient.cli.main import main
        sys.argv = ["salient", "train", "--set", "sead=1"]
        main()
    """)
    assert outcome.returncode == 1
    assert outcome.stderr.endswith(
        "Error: The config has the unknown key sead. Did you mean seed?\n"
    )
    assert "Traceback" not in outcome.stderr
