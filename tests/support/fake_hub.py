"""A Hugging Face hub on loopback, with one repository and a storage server under another host name."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = "org/tiny"
LARGE_FILES = (".safetensors", ".parquet")


def etag(name, data):
    if name.endswith(LARGE_FILES):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, keep=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:keep])

    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append((self.command, path, self.headers))
        if hub.silent:
            return hub.closed.wait(60)
        if self.server is hub.storage:
            return self.send_weights(hub, hub.files[path[1:]])
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        if REPOSITORY not in path or ("/datasets/" in path) != hub.is_dataset:
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        _, kind, revision, *rest = path.split(REPOSITORY)[1].split("/")
        if unquote(revision) not in (hub.commit, "main", "refs/pr/1"):
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "revision":
            siblings = [{"rfilename": name} for name in hub.files]
            return self.reply(200, json.dumps({"sha": hub.commit, "siblings": siblings}).encode())
        return self.send_file(hub, path, unquote("/".join(rest)))

    do_HEAD = do_GET

    def send_file(self, hub, path, name):
        headers = {"X-Repo-Commit": hub.commit}
        if name not in hub.files:
            return self.reply(404, headers={**headers, "X-Error-Code": "EntryNotFound"})
        data = hub.files[name]
        tag = f'"{hub.etag or etag(name, data)}"'
        if name.endswith(LARGE_FILES):
            place = f"http://localhost:{hub.storage.server_port}/{name}"
            linked = {"Location": place, "X-Linked-Etag": tag, "X-Linked-Size": len(data)}
            return self.reply(302, headers={**headers, **linked})
        if not path.startswith("/moved"):
            return self.reply(307, b"moved", {**headers, "Location": "/moved" + path, "X-Linked-Etag": tag})
        return self.reply(200, data, {**headers, "ETag": f"W/{tag}"})

    def send_weights(self, hub, data):
        if hub.corrupt:
            data = data[:-1] + bytes([data[-1] ^ 1])
        keep = hub.cuts.pop(0) if hub.cuts else None
        if not self.headers["Range"] or hub.ignore_ranges:
            return self.reply(200, data, keep=keep)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), int(last or len(data) - 1)
        span = f"bytes {first}-{last}/{len(data)}"
        return self.reply(206, data[first : last + 1], {"Content-Range": span}, keep)


class FakeHub:
    def __init__(self, folder, cache, is_dataset=False):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.files = {str(path.relative_to(folder)): path.read_bytes() for path in files}
        self.is_dataset = is_dataset
        self.commit = "a" * 40
        self.requests = []
        self.token = self.etag = None
        self.silent = self.corrupt = self.ignore_ranges = False
        self.cuts = []  # the bytes that each next download of weights gets before it is dropped
        self.closed = threading.Event()
        self.api, self.storage = self.serve(), self.serve()
        self.url = f"http://127.0.0.1:{self.api.server_port}"
        self.cache = cache
        self.env = {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache.parent),
            "HF_HUB_CACHE": "",
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "HF_HUB_DOWNLOAD_TIMEOUT": "5",
        }

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    def weight_downloads(self):
        return [headers for _, path, headers in self.requests if path.count("/") == 1]

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            for server in (self.api, self.storage):
                server.shutdown()
                server.server_close()
