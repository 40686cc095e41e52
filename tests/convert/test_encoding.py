import errno
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import xxhash
from torch_geometric.data import Data

import salient
from salient.catalogue.named import DataConfig, open_dataset
from salient.convert import builder, encoding, ordering
from salient.convert.clustering import find_clusters
from salient.store.manifest import read_manifest
from tests.convert.decoding import manifest_of, nodes_of, read_array, read_row_of, read_x
from tests.convert.support import contents, ogb_archive, ogb_folder, run
from tests.support import assert_same_batches, random_graph, random_hetero

pytestmark = pytest.mark.slow

PLAIN, STORE = Path("plain"), Path("store")
INT8, REORDER, COMPRESS = ("--dtype", "int8"), ("--reorder",), ("--compress", "zstd")
ALL = (*INT8, *REORDER, *COMPRESS)
LAYOUTS = [(), REORDER, COMPRESS, (*REORDER, *COMPRESS)]


def recoded(*flags, source=PLAIN, destination=STORE):
    run("convert", source, destination, "--overwrite", *flags)
    return destination


def save_with(x):
    data = random_graph(num_nodes=len(x))
    data.x = torch.as_tensor(x)
    salient.save(data, PLAIN, overwrite=True)
    return x


def sparse_features():
    """They fill several chunks, of which the last is short."""
    random = np.random.default_rng(0)
    return (random.standard_normal((301, 70)) * (random.random((301, 70)) < 0.2)).astype("f4")


def summary_of(store, capsys):
    capsys.readouterr()
    run("info", store, "--json", "--verify")
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("any_memory", "dtype"), [("scarce", ()), ("ample", INT8)], indirect=["any_memory"]
)
def test_order_and_compression_lose_nothing_and_can_be_undone(any_memory, dtype):
    x = save_with(sparse_features())
    expected = read_x(recoded(*dtype)) if dtype else x
    stores = [recoded(*dtype, *each, destination=Path(str(n))) for n, each in enumerate(LAYOUTS)]
    for store in stores:
        assert read_x(store).tobytes() == expected.tobytes()
    for flags, store in zip(LAYOUTS, stores, strict=True):
        assert contents(recoded(*flags, source=stores[-1])) == contents(store)


@pytest.mark.parametrize("host_cache", [None, "5KB"])
@pytest.mark.parametrize("dtype", [(), INT8])
def test_loaders_give_the_documented_values_in_every_layout(dtype, host_cache):
    save_with(sparse_features())
    expected = salient.load(PLAIN)
    expected.x = torch.from_numpy(read_x(recoded(*dtype)))
    for layout in LAYOUTS:
        graph = salient.load(recoded(*dtype, *layout), host_cache=host_cache)
        assert_same_batches(
            *(salient.NeighborLoader(g, [3, 2], batch_size=128, seed=0) for g in (graph, expected))
        )


def test_encoded_features_are_saved_a_block_at_a_time(monkeypatch):
    save_with(sparse_features())
    expected = read_x(recoded(*ALL))
    monkeypatch.setattr("salient.store.saving._BLOCK_BYTES", 10_000)
    monkeypatch.setattr("salient.features.stored.memory_share", lambda: 10_000)
    graph = salient.load(STORE)
    with pytest.raises(MemoryError):
        graph.x.clone()
    salient.save(graph, STORE, overwrite=True)
    assert manifest_of(STORE)["nodes"][0]["features"] is None
    assert np.array_equal(read_x(STORE), expected)


def test_memory_does_not_change_the_store(monkeypatch):
    save_with(sparse_features())
    ample = contents(recoded(*ALL))
    monkeypatch.setattr(builder, "working_memory", lambda _: 3000)
    assert contents(recoded(*ALL)) == ample


@pytest.mark.parametrize(("width", "rows"), [(70, 29), (3000, 1)])
def test_chunks_hold_about_8_kib(width, rows):
    x = save_with(np.resize(sparse_features(), (40, width)))
    assert nodes_of(recoded(*COMPRESS))["features"]["chunks"]["rows"] == rows
    assert np.array_equal(read_x(STORE), x)


def test_level_takes_effect():
    save_with(sparse_features().round(1))
    fast, small = (read_manifest(recoded("--compress", f"zstd:{n}")).size for n in (1, 19))
    assert small < fast < read_manifest(PLAIN).size - 60_000


@pytest.mark.usefixtures("any_memory")
def test_int8_is_within_half_a_step_and_keeps_zeros():
    random = np.random.default_rng(0)
    ends = np.sort(random.uniform(-1, 1, (2, 200)) * 10 ** random.uniform(-3, 4.8, 200), axis=0)
    ends[:, :3] = [[-65504, -65504, 1000], [65504, 3, 1001]]
    x = np.vstack([ends, np.zeros(200).clip(*ends), random.uniform(*ends, (50, 200))])
    x = save_with(x.astype(np.float16).astype(np.float32))
    decoded = read_x(recoded(*INT8))
    assert decoded.dtype == np.float16
    rounding = np.abs(x).max(0) / 2048 + 2**-24
    assert (np.abs(decoded - x) <= np.ptp(x, axis=0) / 254 / 2 + rounding).all()
    assert (x == 0).sum() > 50
    assert (decoded[x == 0] == 0).all()
    shifts, _ = read_array(STORE, nodes_of(STORE)["features"]["scales"])
    assert (shifts == shifts.round()).all()


def test_int8_keeps_constants_flags_and_small_counts():
    columns = [[0] * 4, [-0.3] * 4, [6e4] * 4, [0, 0.7, 0, 0], [-0.1, 0.1, 0, 0], [0, 1, 2, 7]]
    x = save_with(np.array([*columns, [1800, 1990, 2017, 2055]]).T)
    assert np.array_equal(read_x(recoded(*INT8)), x.astype(np.float16))


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("value", [np.nan, -np.inf, 7e4])
def test_int8_names_the_value_that_it_cannot_hold(value, tmp_path):
    x = sparse_features()
    x[217, 3] = value
    save_with(x)
    message = f"holds {value:g} in row 217, column 3"
    for source in (PLAIN, recoded(*REORDER, *COMPRESS, destination="lossless")):
        with pytest.raises(ValueError, match=message):
            recoded(*INT8, source=source)
    root = ogb_folder(tmp_path, "ogbn-papers100M")
    with np.load(root / "raw/data.npz") as file:
        arrays = dict(file, node_feat=x[:300])
    np.savez(root / "raw/data.npz", **arrays)
    with pytest.raises(ValueError, match=rf"data\.npz.* {message}"):
        recoded(*INT8, source=root)
    assert not STORE.exists()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_store_keeps_its_dtype_unless_told(dtype):
    x = save_with(torch.from_numpy(sparse_features()).to(dtype))
    assert nodes_of(recoded(*REORDER, *COMPRESS))["features"]["dtype"] == str(dtype)[6:]
    assert np.array_equal(read_x(recoded("--dtype", "float32", source=STORE)), x.float())


def test_hot_rows_come_first_and_communities_stay_together():
    """Seeds are in the first of 20 communities, each of which has one link from the next."""
    members = torch.randperm(4000, generator=torch.Generator().manual_seed(0)).view(20, 200)
    within = torch.randint(200, (2, 4000), generator=torch.Generator().manual_seed(1))
    links = [each[within] for each in members] + [torch.stack([members[1:, 0], members[:-1, 1]])]
    data = Data(x=torch.randn(4000, 2), edge_index=torch.cat(links, dim=1))
    data.train_mask = torch.isin(torch.arange(4000), members[0])
    salient.save(data, PLAIN)
    rows = read_row_of(recoded(*REORDER))[members]
    assert sorted(rows.flatten()) == list(range(4000))
    assert rows[0].max() < 250
    community_in_row = np.argsort(rows.flatten()) // 200
    assert np.count_nonzero(np.diff(community_in_row)) < 100  # A shuffle has 3,800.


def test_node_that_only_starts_edges_lies_with_those_that_share_its_target():
    targets = torch.arange(400) % 40
    edge_index = torch.stack([40 + torch.arange(400), targets])
    salient.save(Data(x=torch.randn(440, 2), edge_index=edge_index), PLAIN)
    in_order = targets[np.argsort(read_row_of(recoded(*REORDER))[40:])]
    assert in_order.diff().count_nonzero() < 100


def test_each_node_type_is_encoded_if_it_can_be(capsys):
    data = random_hetero()
    data["archive"].x = torch.arange(4)
    data["nobody"].x = torch.empty(0, 3)
    salient.save(data, PLAIN)
    recoded(*ALL)
    assert "x of archive is int64 [4], not a matrix of floats" in capsys.readouterr().err
    for name in ("paper", "author", "nobody"):
        assert nodes_of(STORE, name)["features"]["dtype"] == "int8"
        np.testing.assert_allclose(read_x(STORE, name), data[name].x, atol=0.015)
    assert read_x(STORE, "archive").tolist() == [0, 1, 2, 3]
    graph = salient.load(STORE)
    for name in ("paper", "author", "nobody"):
        assert np.array_equal(graph[name].x, read_x(STORE, name))


@pytest.mark.parametrize("name", ["ogbn-papers100M", "ogbn-mag"])
def test_one_step_or_two_give_one_store(name, tmp_path, capsys):
    root = ogb_folder(tmp_path, name)
    direct = recoded("--undirected", *ALL, source=root, destination=Path("direct"))
    announced = float(re.search(r"([\d.]+) KB for the store", capsys.readouterr().err)[1])
    assert read_manifest(direct).size <= 1000 * announced
    for dtype in ("float32", "float16"):
        recoded("--undirected", "--dtype", dtype, source=root, destination=PLAIN)
        assert contents(recoded(*ALL)) == contents(direct)


def test_users_files_are_encoded(convert):
    convert("a,b\nb,c\nc,a\n", "--no-header", *ALL, nodes="c,0.5,3\na,0,4\nb,0.5,5\n")
    assert read_x(STORE).tolist() == [[0.5, 3], [0, 4], [0.5, 5]]


@pytest.mark.parametrize("flags", [INT8, REORDER, COMPRESS])
def test_option_that_cannot_take_effect_is_refused(flags, convert):
    with pytest.raises(ValueError, match=f"{flags[0]} says how to store the features, but there"):
        convert("1,2\n", *flags)
    for x in (None, torch.ones(3), torch.ones(3, 0), torch.ones(3, 2, dtype=torch.int8)):
        salient.save(Data(x=x, num_nodes=3), PLAIN, overwrite=True)
        with pytest.raises(ValueError, match=f"{flags[0]} needs an x that is a matrix of floats"):
            recoded(*flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((["--compress", each], "must be zstd, or") for each in ("", "lz4", "zstd:0", "zstd:23")),
        (["--undirected"], "--undirected changes the edges"),
        (["--download"], "not for the store"),
        (["--label", "y"], "--label is for your own files"),
    ],
)
def test_wrong_arguments_are_named(flags, message):
    save_with(sparse_features())
    with pytest.raises(ValueError, match=message):
        recoded(*flags)


def test_too_little_memory_to_reorder_is_found_before_any_work(monkeypatch, tmp_path, capsys):
    save_with(sparse_features())
    monkeypatch.setattr(builder, "working_memory", lambda _: 100 * ordering.BYTES_PER_RANKED_NODE)
    for source in (PLAIN, ogb_folder(tmp_path, "ogbn-arxiv")):
        with pytest.raises(MemoryError, match=r"--reorder takes 14\.4 KB .* 1GB leaves 4\.8 KB"):
            recoded(*REORDER, "--max-memory", "1GB", source=source)
    assert "of disk" not in capsys.readouterr().err


def test_unchanged_files_are_shared_or_else_copied(monkeypatch):
    save_with(sparse_features())
    before, linked = contents(PLAIN), contents(recoded(*ALL))
    shared = {name for name in linked if (STORE / name).stat().st_nlink == 2}
    assert shared == before.keys() - {"manifest.json", "nodes0.x.bin"}

    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert contents(recoded(*ALL)) == linked
    assert contents(PLAIN) == before


def test_store_can_be_encoded_in_place():
    save_with(sparse_features())
    expected = contents(recoded(*ALL))
    with pytest.raises(FileExistsError, match="Pass --overwrite"):
        run("convert", PLAIN, PLAIN, *ALL)
    assert contents(recoded(*ALL, destination=PLAIN)) == expected


def test_source_that_is_damaged_or_replaced_is_refused(monkeypatch):
    x = save_with(sparse_features())
    np.memmap(PLAIN / "nodes0.x.bin", np.float32)[5] = 1
    with pytest.raises(ValueError, match=r"checksum of nodes0\.x\.bin does not match"):
        recoded(*COMPRESS)
    save_with(x)
    monkeypatch.setattr(encoding, "encode_features", lambda *_: save_with(x + 1))
    with pytest.raises(ValueError, match="was replaced while"):
        recoded(*COMPRESS)


def test_info_shows_the_encoding(capsys):
    save_with(sparse_features())
    x = summary_of(recoded(*ALL), capsys)["nodes"][0]["attributes"]["x"]
    ratio = 301 * 70 / (STORE / "nodes0.x.bin").stat().st_size
    size = sum(path.stat().st_size for path in STORE.glob("nodes0.x.*"))
    assert (x["dtype"], x["shape"]) == ("float16", [301, 70])
    assert x["encoding"] == {
        "dtype": "int8",
        "reordered": True,
        "codec": "zstd",
        "compression_ratio": ratio,
        "bytes": size,
    }
    run("info", STORE)
    assert f"stored as int8, reordered, compressed {ratio:.2f}x by zstd" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "dtype", "position", "value", "message"),
    [
        *(("x.row_of", "int32", slice(2), row, "a row of its own") for row in (7, -1, 301)),
        ("x.offsets", "int64", 1, 0, "must ascend from 0"),
        ("x.offsets", "int64", 1, 50, "chunk 0 does not decompress to 8190 bytes"),
        ("x", "uint8", 0, 0, "chunk 0 does not decompress"),
        ("x.scales", "float32", 75, np.inf, "not finite"),
    ],
)
def test_verify_finds_faults_that_have_matching_checksums(
    name, dtype, position, value, message, monkeypatch
):
    save_with(sparse_features())
    np.memmap(recoded(*ALL) / f"nodes0.{name}.bin", dtype)[position] = value
    monkeypatch.setattr("salient.store.inspecting.compare_checksums", lambda *_: None)
    with pytest.raises(ValueError, match=rf"nodes0\.x\S* is damaged: .*{message}"):
        run("info", STORE, "--verify")


def test_config_converts_with_the_encoding_and_refuses_another(tmp_path):
    ogb_archive(tmp_path, "ogbn-arxiv")
    plain = DataConfig("ogbn-arxiv", "store")
    config = DataConfig("ogbn-arxiv", "store", dtype="int8", reorder=True, compress="zstd:3")
    open_dataset(plain)
    made = manifest_of(STORE)["made"]
    assert made["options"] == {"undirected": False, "self_loops": False, "dtype": "float32"}
    with pytest.raises(ValueError, match="the config asks for") as error:
        open_dataset(config)
    run(*shlex.split(str(error.value).splitlines()[-1])[1:])
    open_dataset(config)
    assert all(nodes_of(STORE)["features"].values())

    recoded(*REORDER, *COMPRESS, source=STORE)
    open_dataset(config)
    for _ in range(2):
        recoded("--dtype", "float32", source=STORE)
        with pytest.raises(ValueError, match="'rounded_to': 'int8'"):
            open_dataset(plain)
    with pytest.raises(ValueError, match=r"data\.compress must be zstd"):
        DataConfig("ogbn-arxiv", "store", compress="gzip")


def test_clusters_are_the_released_ones():
    """They decide a reordered store's rows, and so its batches under `shuffle_block`."""
    labels = find_clusters(salient.Graph.from_pyg(random_hetero())._topology, lambda _: None)
    joined = np.concatenate(list(labels.values())).astype("<i8")
    assert xxhash.xxh64_hexdigest(joined.tobytes()) == "95d324b97cd948bb"
