import http.server
import threading
from pathlib import Path

import pytest

import salient
from salient.convert.ogb import download
from tests.convert.support import NUM_NODES, ogb_archive, run


class Mirror(http.server.BaseHTTPRequestHandler):
    """Answers each request as the next entry of the server's script says, and then properly."""

    def do_GET(self):
        server = self.server
        faults = server.script.pop(0).split() if server.script else []
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        content = server.content
        if "damaged" in faults:
            content = content[:5000] + bytes(10) + content[5010:]
        if "page" in faults:
            content = b"<html>Sign in</html>"
        if codes := [int(fault) for fault in faults if fault.isdecimal()]:
            self.send_error(codes[0])
            return
        if "hangs-up" in faults:
            return
        start = 0 if "ignores-range" in faults else start + 7 * ("misplaces" in faults)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : start + 1024] if "drops" in faults else content[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    monkeypatch.setattr(download, "_CHUNK", 256)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content = ogb_archive(tmp_path / "served", "ogbn-arxiv").read_bytes()
        server.script, server.starts = [], []
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def fetch(server, *script):
    server.script = list(script)
    url = f"http://127.0.0.1:{server.server_port}/arxiv.zip"
    run("convert", "ogbn-arxiv", "data/store", "--download", "--url", url, "--overwrite")
    assert Path("data/arxiv.zip").read_bytes() == server.content
    assert sorted(path.name for path in Path("data").iterdir()) == ["arxiv.zip", "store"]
    assert salient.load("data/store").num_nodes == NUM_NODES


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([], [0]),
        (["drops"] * 4, [0, 1024, 2048, 3072, 4096]),
        (["drops", "ignores-range"], [0, 1024]),
        (["drops", "misplaces"], [0, 1024, 0]),
        (["drops", "416"], [0, 1024, 0]),
        (["503", "hangs-up"], [0, 0, 0]),
        (["damaged"], [0, 0]),
    ],
)
def test_download_outlasts_a_bad_server(server, script, starts):
    fetch(server, *script)
    assert server.starts == starts


def test_archive_is_downloaded_once(server):
    fetch(server)
    fetch(server)
    assert server.starts == [0]


def test_next_run_resumes(server):
    with pytest.raises(OSError, match="Run the same command again"):
        fetch(server, "drops", "503", "503")
    fetch(server)
    assert server.starts[-1] == 1024


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (["damaged"] * 2, "is damaged"),
        (["page"] * 2, "is damaged"),
        (["404"], "404 Not Found"),
        (["ignores-range drops"] * 3, "Could not download"),
    ],
)
def test_hopeless_download_ends_with_its_cause(server, script, message):
    with pytest.raises((ValueError, OSError), match=message):
        fetch(server, *script)
    assert len(server.starts) == len(script)
    assert not Path("data/arxiv.zip").exists()
    assert not Path("data/store").exists()


def test_nothing_is_downloaded_unasked(monkeypatch):
    monkeypatch.delattr(download.requests, "get")
    with pytest.raises(FileNotFoundError, match="salient convert ogbn-mag store --download"):
        run("convert", "ogbn-mag", "store")


def test_archive_of_another_dataset_says_how_to_get_past_it(server, tmp_path):
    server.content = ogb_archive(tmp_path / "other", "ogbn-products").read_bytes()
    with pytest.raises(ValueError, match=r"not ogbn-arxiv\. Delete .*arxiv\.zip"):
        fetch(server)
