"""A store appears whole or not at all."""

import contextlib
import errno
import fcntl
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import salient
from salient import _atomic
from salient.store import loading, publishing
from salient.store.writing import StoreWriter
from tests.convert.support import contents, ogb_folder, run
from tests.support import random_graph

STORE = Path("out/store")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def neighbours():
    return [path.name for path in STORE.parent.iterdir()]


def test_store_is_replaced_only_when_asked(tmp_path):
    salient.save(random_graph(), STORE)
    source = ogb_folder(tmp_path, "ogbn-arxiv")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        salient.save(random_graph(30), STORE)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("convert", source, STORE)
    assert salient.load(STORE).num_nodes == 60
    run("convert", source, STORE, "--overwrite")
    assert salient.load(STORE).num_nodes == 300
    assert neighbours() == ["store"]


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_other_folders_and_files_are_never_replaced(name):
    STORE.mkdir(parents=True)
    (STORE / name).write_text("{}")
    for destination in (STORE, STORE / name):
        with pytest.raises(FileExistsError, match="not a store"):
            salient.save(random_graph(), destination, overwrite=True)
    assert contents(STORE) == {name: b"{}"}


def test_file_that_the_user_put_in_a_store_is_not_deleted():
    salient.save(random_graph(), STORE)
    (STORE / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt is no part of the store"):
        salient.save(random_graph(), STORE, overwrite=True)


def test_link_to_a_store_stays_a_link():
    salient.save(random_graph(), STORE)
    Path("link").symlink_to(STORE)
    salient.save(random_graph(30), "link", overwrite=True)
    assert Path("link").is_symlink()
    assert salient.load(STORE).num_nodes == 30


@pytest.mark.slow
@pytest.mark.parametrize("can_exchange", [True, False])
def test_kill_before_any_change_to_the_disk_leaves_a_whole_store(can_exchange, monkeypatch):
    Path("edges.csv").write_text("1,2\n2,3\n")
    if not can_exchange:
        monkeypatch.setattr(publishing, "_exchange", lambda *_: False)
    command = "convert", "--edges", "edges.csv", "--overwrite"
    run(*command, "new")
    old = random_graph()
    salient.save(old, "old")
    outcomes = []
    for step in itertools.count():

        def convert_and_die(step=step):
            changes = itertools.count()

            def watch(event, arguments):
                writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
                moves = event in ("os.rename", "os.mkdir", "os.rmdir", "shutil.rmtree")
                if (writes or moves) and next(changes) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(watch)
            run(*command, STORE)

        salient.save(old, STORE, overwrite=True)
        assert neighbours() == ["store"]  # Whatever the last kill left has been cleared.
        if (status := in_child(convert_and_die)) == 0:
            break
        assert status == -signal.SIGKILL
        if not STORE.exists():  # Between two renames. The next writer puts the old store back.
            assert not can_exchange or sys.platform != "linux"
            with pytest.raises(FileExistsError):
                salient.save(old, STORE)
        outcomes += [name for name in ("old", "new") if contents(STORE) == contents(Path(name))]
        assert len(outcomes) == step + 1
    assert set(outcomes) == {"old", "new"}


def test_running_out_of_room_leaves_the_old_store(tmp_path):
    source = ogb_folder(tmp_path, "ogbn-arxiv")
    salient.save(random_graph(), STORE)
    before = contents(STORE)

    def convert_without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
        with pytest.raises(OSError, match="no room to write") as error:
            run("convert", source, STORE, "--overwrite")
        assert error.value.errno == errno.EFBIG

    assert in_child(convert_without_room) == 0
    assert contents(STORE) == before
    assert neighbours() == ["store"]


def test_conversion_does_not_start_without_the_disk_it_needs(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs [\d.]+ KB of disk, but only 1 KB is free"):
        run("convert", ogb_folder(tmp_path, "ogbn-arxiv"), STORE)
    assert neighbours() == []


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_conversions_started_together_give_one_good_store(flags, tmp_path):
    source = ogb_folder(tmp_path, "ogbn-arxiv")
    # Not threads: typer changes the environment as it parses, and they would race there.
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        runs = [pool.submit(run, "convert", source, STORE, *flags) for _ in range(4)]
    errors = [each.exception() for each in runs if each.exception()]
    assert len(errors) == (0 if flags else 3)
    assert [error for error in errors if "already a store" not in str(error)] == []
    run("info", STORE, "--verify")
    assert neighbours() == ["store"]


def test_load_does_not_mix_a_store_with_its_replacement(monkeypatch):
    salient.save(random_graph(), STORE)
    replacements, read_manifest = [random_graph(30)], loading.read_manifest

    def read_and_replace(folder):
        manifest = read_manifest(folder)
        if replacements:
            salient.save(replacements.pop(), STORE, overwrite=True)
        return manifest

    monkeypatch.setattr(loading, "read_manifest", read_and_replace)
    assert salient.load(STORE).x.shape == (30, 5)


def test_a_replacement_is_noticed_though_inodes_are_reused():
    salient.save(random_graph(), STORE)
    with publishing.watching(STORE) as is_same:
        for _ in range(6):
            salient.save(random_graph(), STORE, overwrite=True)
            assert not is_same()


def test_a_reader_between_two_renames_is_told_so():
    salient.save(random_graph(), STORE)
    with _atomic.writers_folder(STORE) as folder:
        STORE.rename(folder / _atomic.MOVED_ASIDE)
        with pytest.raises(FileNotFoundError, match="It is being replaced"):
            salient.load(STORE)
    assert salient.load(STORE).num_nodes == 60


def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.filterwarnings("ignore:Unless another process")
@pytest.mark.parametrize(("flock", "count"), [(refuse, 60), (lambda *_: None, 30)])
def test_writers_whose_locks_do_not_hold_leave_a_whole_store(flock, count, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)
    others, finish = [random_graph(30)], StoreWriter.finish

    def let_another_write(*arguments):
        if others:
            salient.save(others.pop(), STORE)
        finish(*arguments)

    monkeypatch.setattr(StoreWriter, "finish", let_another_write)
    loses = pytest.raises(OSError, match="does not share locks")
    with contextlib.nullcontext() if flock is refuse else loses:
        salient.save(random_graph(), STORE, overwrite=True)
    run("info", STORE, "--verify")
    assert (salient.load(STORE).num_nodes, neighbours()) == (count, ["store"])


def test_writers_of_one_file_take_turns():
    def write_many(letter):
        with _atomic.replacing(Path("out.csv")) as file:
            for _ in range(200):
                file.write(letter * 5000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_many, [b"a", b"b", b"c", b"d"]))
    assert len(set(content := Path("out.csv").read_bytes())) == 1
    assert (len(content), [path.name for path in Path().iterdir()]) == (10**6, ["out.csv"])
