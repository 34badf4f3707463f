"""Files to and from an orchestrator."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

from hone.connection import CALL_SECONDS, Connection, Error
from hone.runs import message_class

_CHUNK_BYTES = 256 << 10
_LARGEST_UPLOAD = 4 << 30
_SLOWEST_BYTES_A_SECOND = 100_000
# A file that grows, as the trace does, is taken as it then stands, up to this much larger.
_MOST_GROWTH_BYTES = 256 << 20
_PLAIN_NAME = re.compile(r"[^.\x00-\x1f\x7f][^\x00-\x1f\x7f]*")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _upload_data(connection: Connection, name: str, chunks: Callable[[], Iterator[bytes]]) -> Any:
    request = message_class("UploadDataRequest")
    digest, size = hashlib.sha256(), 0
    for chunk in chunks():
        digest.update(chunk)
        size += len(chunk)
    last = request(file_name=name, sha256=digest.hexdigest())

    def whole() -> Iterator[Any]:
        yield from (request(file_name=name, data=chunk) for chunk in chunks())
        yield last

    try:
        return connection.send("UploadData", lambda: iter([last]), CALL_SECONDS)
    except Error as error:
        if error.code != "NOT_FOUND":
            raise
    return connection.send("UploadData", whole, CALL_SECONDS + size / _SLOWEST_BYTES_A_SECOND)


def upload(connection: Connection, path: Path) -> Any:
    if not path.is_dir():
        if path.stat().st_size > _LARGEST_UPLOAD:
            raise ValueError(f"{path} is larger than the limit of 4 GiB for an upload")
        return _upload_data(connection, path.name, lambda: _chunks(path))
    lines = []
    for parent, folders, files in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for file in (Path(parent, name) for name in files if not name.startswith(".")):
            lines.append((file.relative_to(path).as_posix(), upload(connection, file).sha256))
    listing = "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(lines)).encode()
    starts = range(0, len(listing), _CHUNK_BYTES)
    return _upload_data(connection, "files.folder", lambda: (listing[i : i + _CHUNK_BYTES] for i in starts))


def list_artifacts(connection: Connection, name: str) -> dict[str, Any]:
    """By path. An orchestrator that names a file outside the run's folder is refused."""
    artifacts, token = {}, ""
    while True:
        page = connection.call("ListArtifacts", parent=name, page_token=token)
        for artifact in page.artifacts:
            path = artifact.name.removeprefix(f"{name}/artifacts/")
            if path == artifact.name or not all(map(_PLAIN_NAME.fullmatch, path.split("/"))):
                raise Error("DATA_LOSS", f"the orchestrator lists {artifact.name!r}, not a file of the run")
            artifacts[path] = artifact
        if not (token := page.next_page_token):
            return artifacts


def _download(connection: Connection, artifact: Any, etag: str, part: Path) -> None:
    with part.open("ab" if etag else "wb") as file:
        request = message_class("DownloadArtifactRequest")(name=artifact.name, offset=file.tell(), etag=etag)
        for piece in connection.follow("DownloadArtifact", request):
            request.offset += len(piece.data)
            if request.offset > artifact.size_bytes + (0 if etag else _MOST_GROWTH_BYTES):
                break
            file.write(piece.data)
            if not etag:  # a second stream could be of another version, so it must be refused
                request.etag = "changed"
        else:
            if not etag or request.offset == artifact.size_bytes:
                file.flush()
                return os.fsync(file.fileno())
    part.unlink()
    raise Error("DATA_LOSS", f"{artifact.name!r} is not as long as the orchestrator said")


def _fetch_one(connection: Connection, artifact: Any, part: Path, root: Path, path: str) -> None:
    if any((root / parent).is_symlink() for parent in list(Path(path).parents)[:-1]):
        raise FileExistsError(f"{root / path} is behind a link, and nothing is written through one")
    try:
        _download(connection, artifact, artifact.etag, part)
    except Error as error:
        if error.code != "ABORTED":
            raise
        part = part.with_name("changed.part")
        _download(connection, artifact, "", part)
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    part.replace(root / path)


@contextlib.contextmanager
def _claim(root: Path, run: Any) -> Iterator[Path]:
    """It keeps its records as `hone fetch` does, so either goes on from the other."""
    own, whose = root / ".hone-fetch", f"format 1\n{run.name}\n{run.create_time.seconds}\n".encode()
    if (own / "run").exists():
        foreign = (own / "run").read_bytes() != whose
    else:
        foreign = root.exists() and not own.exists() and any(root.iterdir())
    if foreign:
        raise FileExistsError(f"{root} is neither empty nor an earlier fetch of this run")
    own.mkdir(parents=True, exist_ok=True)
    lock = os.open(own, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (own / "run.part").write_bytes(whose)
        (own / "run.part").replace(own / "run")
        yield own
        for part in own.glob("*.part"):
            part.unlink()
    finally:
        os.close(lock)


def fetch(connection: Connection, run: Any, artifacts: dict[str, Any], root: Path) -> list[Path]:
    files = []
    with _claim(root, run) as own, (own / "done").open("a+", encoding="utf-8", buffering=1) as done:
        done.seek(0)
        versions = {line[65:].rstrip("\n"): line[:64] for line in done.readlines()}
        for path, artifact in artifacts.items():
            version = hashlib.sha256(f"{path}\n{artifact.etag}".encode()).hexdigest()
            file = root / path
            whole = file.is_file() and file.stat().st_size == artifact.size_bytes
            if not whole or versions.get(path) != version:
                try:
                    _fetch_one(connection, artifact, own / f"{version}.part", root, path)
                except Error as error:
                    if error.code == "NOT_FOUND" and not run.HasField("end_time"):
                        continue  # a run that is going removes its old checkpoints
                    raise
                done.write(f"{version} {path}\n")
            files.append(file)
    return files
