"""What `convert` and `train` score with no settings, beside LightGBM and item-kNN."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import Settings, print_table
from salient.training.tasks.metrics import roc_auc

_SCHEMA = Path(__file__).parent.parent / "examples" / "f1.yaml"
_CUT = pd.Timestamp("2010-01-01")
_WINDOWS = (1, 3, 10, 30)


def run(settings: Settings) -> None:
    if settings.data is None:
        raise SystemExit("This suite needs --data, a folder that holds f1/ and lastfm/.")
    data, seeds = settings.data.absolute(), range(settings.rounds)

    def f1_row(task: str, is_cut: bool) -> list[str]:
        folder = f1_tables(data, settings.work, is_cut=is_cut)
        results = _train(f1_store(folder, task), seeds)
        scale = 100 if task == "dnf" else 1
        peer = [scale * _lightgbm(folder, task, seed) for seed in seeds]
        name = f"F1 `{task}`{', tables cut at 2010' if is_cut else ''}"
        ours = [scale * result["test_score"] for result in results]
        return [name, results[0]["metric"], _mean(ours), f"LightGBM: {_mean(peer)}"]

    def lastfm_row() -> list[str]:
        store = settings.work / "lastfm"
        table = "--edges", data / "lastfm" / "plays.csv", "--edge-type", "user,plays,artist"
        _salient("convert", *table, "--overwrite", store)
        results = _train(store, seeds)
        ours = [100 * result["test_score"] for result in results]
        peer = 100 * results[0]["other_baselines"]["item-kNN"]
        return ["LastFM", results[0]["metric"], _mean(ours), f"Item-kNN: {peer:.2f}"]

    rows = (f1_row(task, is_cut) for is_cut in (False, True) for task in ("dnf", "position"))
    print_table("Test scores", ("Task", "Metric", "SALIENT", "Peer"), [*rows, lastfm_row()])


def f1_tables(data: Path, work: Path, *, is_cut: bool = False) -> Path:
    """RelBench's cut leaves out every race from the day on which its test period begins."""
    folder = work / ("f1-cut" if is_cut else "f1")
    shutil.copytree(data / "f1", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    shutil.copyfile(_SCHEMA, folder / "f1.yaml")
    races = pd.read_csv(folder / "races.csv")
    early = races.raceId[pd.to_datetime(races.date) < _CUT]
    for path in folder.glob("*.csv"):
        if is_cut and "raceId" in (table := pd.read_csv(path, dtype=str, keep_default_na=False)):
            table[table.raceId.astype(int).isin(early)].to_csv(path, index=False)
    return folder


def f1_store(folder: Path, task: str) -> Path:
    labels = folder / "labels" / f"{task}.csv"
    _salient(
        "convert", "--schema", folder / "f1.yaml", "--labels", labels, "--overwrite", folder / task
    )
    return folder / task


def _salient(*words: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "salient", *map(str, words)], check=True, capture_output=True
    )


def _train(store: Path, seeds: range) -> list[dict]:
    results = []
    for seed in seeds:
        config, out = store.with_suffix(".yaml"), store.with_name(f"{store.name}-run")
        config.write_text(json.dumps({"seed": seed, "data": {"name": "store", "path": str(store)}}))
        shutil.rmtree(out, ignore_errors=True)
        _salient("train", config, "--out", out)
        results.append(json.loads((out / "result.json").read_text()))
    return results


def _mean(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.2f} ± {statistics.pstdev(scores):.2f}"


def _lightgbm(folder: Path, task: str, seed: int) -> float:
    """It gets what SALIENT does: a driver's earlier results, standings, qualifying and labels."""
    import lightgbm

    dates = pd.read_csv(folder / "races.csv", parse_dates=["date"])[["raceId", "date"]]
    labels = pd.read_csv(folder / "labels" / f"{task}.csv", parse_dates=["date"])
    results, standings, qualifying = (
        pd.read_csv(folder / f"{name}.csv").merge(dates)
        for name in ("results", "driver_standings", "qualifying")
    )
    results["finished"] = results.statusId == 1
    histories = {
        "result": (results, ["grid", "position", "positionOrder", "laps", "finished"]),
        "standing": (standings, ["position"]),
        "qualifying": (qualifying, ["position"]),
        "earlier": (labels, ["label"]),
    }
    rows = labels.sort_values("date", kind="stable")
    for name, (table, columns) in histories.items():
        history = _rolling_means(name, table, columns)
        rows = pd.merge_asof(rows, history, on="date", by="driverId", allow_exact_matches=False)
        rows[f"{name} days"] = (rows.date - rows.pop(f"{name} date")).dt.days
    x = rows.drop(columns=list(labels))
    train, valid, test = (rows.split == split for split in ("train", "valid", "test"))
    options = {"objective": "binary", "metric": "auc"} if task == "dnf" else {"objective": "l1"}
    options |= {
        "learning_rate": 0.03,
        "num_leaves": 15,
        "feature_fraction": 0.7,
        "seed": seed,
        "verbose": -1,
    }
    sets = [
        lightgbm.Dataset(x[own].to_numpy(), rows.label[own].to_numpy()) for own in (train, valid)
    ]
    model = lightgbm.train(
        options, sets[0], 2000, sets[1:], callbacks=[lightgbm.early_stopping(100, verbose=False)]
    )
    out, truth = model.predict(x[test].to_numpy()), rows.label[test].to_numpy()
    if task == "dnf":
        return roc_auc(torch.tensor(out)[:, None], torch.tensor(truth)[:, None])
    return float(np.abs(out - truth).mean())


def _rolling_means(name: str, table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    table = table.sort_values("date", kind="stable").reset_index(drop=True)
    by_driver = table[columns].astype(float).groupby(table.driverId)
    means = [
        by_driver.rolling(size, 1).mean().droplevel(0).add_prefix(f"{name} {size} ")
        for size in _WINDOWS
    ]
    others = {f"{name} date": table.date, f"{name} count": by_driver.cumcount()}
    return table[["driverId", "date"]].join(means).assign(**others)
