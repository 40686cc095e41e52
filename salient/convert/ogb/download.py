"""This module downloads an archive, and resumes it when the connection fails."""

import hashlib
import re
import time
import zipfile
from pathlib import Path

import requests

from salient._atomic import exclusive
from salient._checks import size_text
from salient.convert.reporting import Reporter
from salient.convert.streams import naming_damage
from salient.convert.workspace import require_disk

_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
"""These are the seconds to wait between attempts. The sequence restarts after any progress."""
_TIMEOUT = 60
_CHUNK = 1 << 16
_PASSING_FAILURES = (408, 429, 500, 502, 503, 504)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_INTERRUPTIONS = (
    ConnectionError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


def download_archive(url: str, path: Path, report: Reporter) -> None:
    """Downloads the zip archive at `url` to `path`, unless that exists already.

    `path` appears only once every member of the archive has matched its checksum.
    """
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"--url must start with http:// or https://, but is {url!r}.")
    # The name depends on the URL, so that one mirror never continues another's download.
    partial = path.with_name(f"{path.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.part")
    with exclusive(path, lambda: report.note(f"Waiting for another download of {path}.")):
        if path.exists():
            return
        for is_last_try in (False, True):
            _fetch(url, partial, report)
            try:
                _check_archive(partial, url, report)
            except ValueError as error:
                partial.unlink()
                if is_last_try:
                    raise ValueError(f"{error} This happened twice; try another --url.") from None
                report.note(f"{error} Downloading it again.")
            else:
                partial.rename(path)
                return


def _fetch(url: str, partial: Path, report: Reporter) -> None:
    """Downloads the rest of `url` into `partial`, trying again after an interruption."""
    furthest, failures = _size(partial), 0
    while True:
        try:
            _continue(url, partial, report)
            return
        except _INTERRUPTIONS as error:
            if _size(partial) > furthest:
                furthest, failures = _size(partial), 0
            if failures == len(_PAUSES):
                raise OSError(
                    f"Could not download {url}: {error} Run the same command again to resume, "
                    "or name a mirror with --url."
                ) from error
            report.note(f"The download stopped after {size_text(_size(partial))}. Trying again.")
            time.sleep(_PAUSES[failures])
            failures += 1


def _continue(url: str, partial: Path, report: Reporter) -> None:
    """Makes one request for the bytes that `partial` lacks, and appends them."""
    start = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        status = f"the server answered {response.status_code} {response.reason}."
        if response.status_code == 416 and start > 0:
            return  # The server has no more bytes. The checksums will show if any are missing.
        if response.status_code in _PASSING_FAILURES:
            raise ConnectionError(status)
        if response.status_code == 206:
            match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if match is None or int(match[1]) > start:
                partial.unlink(missing_ok=True)
                raise ConnectionError("the server sent a byte range that was not asked for.")
            start, total = int(match[1]), int(match[2])
        elif response.status_code == 200:  # The server ignores Range, or none was sent.
            length = response.headers.get("Content-Length", "")
            start, total = 0, int(length) if length.isdecimal() else 0
        else:
            raise OSError(f"Could not download {url}: {status}")

        require_disk(partial.parent, total - _size(partial), f"Downloading {url}")
        title = f"Downloading {url}" + (f" ({size_text(total)})" if total else "")
        with partial.open("ab") as file, report.step(title, total or None) as advance:
            file.truncate(start)
            advance(start)
            for chunk in response.iter_content(_CHUNK):
                advance(file.write(chunk))
    if _size(partial) < total:
        raise ConnectionError("the connection closed early.")


def _check_archive(path: Path, url: str, report: Reporter) -> None:
    """Reads every member of the archive, which verifies its checksum."""
    with naming_damage(f"The archive from {url}"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        with report.step(
            "Checking the archive", sum(member.file_size for member in members)
        ) as advance:
            for member in members:
                with archive.open(member) as file:
                    while chunk := file.read(1 << 20):
                        advance(len(chunk))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
