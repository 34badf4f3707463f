"""A RunService on loopback with one ended run, which breaks and lies as a test tells it to."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from hone.runs import message_class


class FakeRunService(grpc.GenericRpcHandler):
    def __init__(self):
        self.files = {"spec.yaml": b"name: a\n", "adapter/weights": bytes(range(200))}
        self.listed = None  # the files as the listing has them, if that differs
        self.cuts = []  # the bytes that each next download gets before it breaks
        self.lost_replies = 0
        self.downloads, self.submissions = [], []
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def service(self, call):
        method = call.method.rpartition("/")[2]
        return grpc.unary_stream_rpc_method_handler(
            getattr(self, method),
            message_class(f"{method}Request").FromString,
            lambda m: m.SerializeToString(),
        )

    def GetRun(self, *_):
        yield message_class("Run")(name="runs/a", state=4, end_time={"seconds": 1})

    def ListRuns(self, *_):
        yield message_class("ListRunsResponse")(
            runs=[{"name": "runs/\x1b[2J", "error": {"message": "\x1b[2J"}}]
        )

    def SubmitRun(self, request, context):
        self.submissions.append(request.request_id)
        if len(self.submissions) <= self.lost_replies:
            context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
        yield from self.GetRun()

    def ListArtifacts(self, *_):
        artifacts = [
            {"name": f"runs/a/artifacts/{path}", "size_bytes": len(data), "etag": data[:4].hex()}
            for path, data in (self.listed or self.files).items()
        ]
        yield message_class("ListArtifactsResponse")(artifacts=artifacts)

    def DownloadArtifact(self, request, context):
        path = request.name.removeprefix("runs/a/artifacts/")
        self.downloads.append((path, request.offset))
        if request.etag not in ("", self.files[path][:4].hex()):
            context.abort(grpc.StatusCode.ABORTED, "changed")
        cut = self.cuts.pop(0) if self.cuts else None
        yield message_class("DownloadArtifactResponse")(data=self.files[path][request.offset :][:cut])
        if cut is not None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "broken")
