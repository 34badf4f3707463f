"""A real orchestrator's FileService, as a worker that is played by hand finds it."""

import itertools
import json
import queue
import threading
from pathlib import Path

import grpc
import pytest
from faults.protocol import message, serialize
from support.runs import wait_until
from support.service import Service, grpo_spec, sft_spec

TOKEN = "a-token"
DENIED, LOST = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION
# The published check value of CRC-32C.
DIGITS, DIGITS_CRC = b"123456789", 0xE3069283


class PlayedWorker:
    def __init__(self, address, role):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        request = message("RegisterRequest")(role=f"WORKER_ROLE_{role}", name=role, address="none")
        self.lease = self.call(
            "unary_unary", "WorkerService/Register", request, "RegisterResponse"
        ).lease_epoch
        self.events, self.gone = queue.Queue(), threading.Event()
        self.events.put(message("WorkerEvent")(lease_epoch=self.lease))
        self.commands = self.call(
            "stream_stream", "WorkerService/Work", iter(self.events.get, None), "WorkerCommand"
        )
        threading.Thread(target=self._beat, daemon=True).start()

    def call(self, kind, method, request, response, token=TOKEN):
        stub = getattr(self.channel, kind)(f"/hone.v1.{method}", serialize, message(response).FromString)
        return stub(request, metadata=[("authorization", f"Bearer {token}")], timeout=120)

    def _beat(self):
        request = message("HeartbeatRequest")(lease_epoch=self.lease)
        while not self.gone.wait(0.5):
            try:
                self.call("unary_unary", "WorkerService/Heartbeat", request, "HeartbeatResponse")
            except grpc.RpcError:
                return

    def next(self):
        self.last = next(self.commands)
        return getattr(self.last, self.last.WhichOneof("command"))

    def answer(self, **event):
        self.events.put(message("WorkerEvent")(run_id=self.last.run_id, attempt=self.last.attempt, **event))

    def leave(self):
        self.gone.set()
        self.events.put(None)

    def name(self, folder, **changes):
        own = {"lease_epoch": self.lease, "run_id": self.last.run_id, "attempt": self.last.attempt}
        return {**own, "path": str(folder), **changes}

    def write(self, folder, file, rest=({"data": DIGITS[4:], "crc32c": DIGITS_CRC},), token=TOKEN, **changes):
        first = {"folder": self.name(folder, **changes), "file": file, "data": DIGITS[:4]}
        chunks = (message("WriteFileRequest")(**chunk) for chunk in itertools.chain([first], rest))
        self.call("stream_unary", "FileService/WriteFile", chunks, "WriteFileResponse", token)

    def read(self, folder, file, offset=0, size=1 << 30):
        request = message("ReadFileRequest")(folder=self.name(folder), file=file, offset=offset, bytes=size)
        chunks = self.call("unary_stream", "FileService/ReadFile", request, "ReadFileResponse")
        return b"".join(chunk.data for chunk in chunks)

    def list(self, folder):
        request = message("ListInputRequest")(folder=self.name(folder))
        listing = self.call("unary_unary", "FileService/ListInput", request, "ListInputResponse")
        return [entry.file for entry in listing.files]


def code_of(call, *args, **kwargs):
    with pytest.raises(grpc.RpcError) as error:
        call(*args, **kwargs)
    return error.value.code()


@pytest.fixture
def service(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model, "--allow-code", env={"HONE_TOKEN": TOKEN}) as service:
        yield service


def submit(service, spec):
    assert not service.grpcurl("SubmitRun", {"spec_yaml": json.dumps(spec)})[1]


def test_a_trainer_writes_only_whole_files_where_it_was_told_and_while_it_has_its_lease(service):
    trainer = PlayedWorker(service.address, "TRAINER")
    submit(service, sft_spec(max_steps=1))
    run = Path(trainer.next().spec.output_dir)
    trainer.answer(run_loaded={})
    trainer.next()
    trainer.answer(batch_trained={"weights": {"version": {"step": 1, "epoch": trainer.lease}}})
    staged = Path(trainer.next().shared_folder)

    trainer.write(staged, "weights/digits")
    assert (staged / "weights" / "digits").read_bytes() == DIGITS
    assert code_of(trainer.write, staged, "x", token="another") == grpc.StatusCode.UNAUTHENTICATED
    assert code_of(trainer.write, staged, "x", [{"crc32c": DIGITS_CRC}]) == grpc.StatusCode.DATA_LOSS
    assert code_of(trainer.write, staged, "x", []) == grpc.StatusCode.CANCELLED
    assert code_of(trainer.write, staged, "x", attempt=trainer.last.attempt + 1) == LOST
    for folder, file in [(run, "x"), (staged.parent, "x"), (staged, "../x"), (staged, str(run / "x"))]:
        assert code_of(trainer.write, folder, file) == DENIED
    assert code_of(trainer.read, run, "spec.yaml") == DENIED
    assert code_of(trainer.read, service.root / "model", "config.json") == DENIED
    assert [path.name for path in staged.rglob("*") if path.is_file()] == ["digits"]

    result = Path(trainer.next().shared_folder)

    def after_the_lease():
        wait_until(lambda: list(result.iterdir()), "the upload to begin")
        trainer.leave()
        wait_until(lambda: "was lost" in service.orchestrator.stderr(), "the lease to end")
        yield {"data": DIGITS[4:], "crc32c": DIGITS_CRC}

    assert code_of(trainer.write, result, "x", after_the_lease()) == LOST
    assert code_of(trainer.write, staged, "x") == LOST
    assert not list(run.rglob("x*"))


def test_a_worker_reads_only_the_code_that_its_loss_imports(service):
    code = service.root / "code"
    code.mkdir()
    sources = {"losses.py": "import scale\ndef f(trainer_logprobs): pass\n", "scale.py": "", "other.py": ""}
    for name, text in sources.items():
        (code / name).write_text(text)
    trainer, rollout = (PlayedWorker(service.address, role) for role in ("TRAINER", "ROLLOUT"))
    loss = {"type": "custom", "import_path": "losses.f"}
    submit(service, grpo_spec(loss=loss, python={"path": ["code"]}, token_export=True))
    exports = Path(trainer.next().spec.output_dir) / "token_exports"
    rollout.next()

    assert trainer.list(code) == ["losses.py", "scale.py"]
    assert trainer.read(code, "losses.py", 7, 5) == b"scale"
    assert trainer.read(code, "losses.py", 1000) == b""
    assert code_of(trainer.read, code, "losses.py", -1) == grpc.StatusCode.INVALID_ARGUMENT
    assert code_of(trainer.read, code, "other.py") == DENIED
    assert code_of(trainer.write, code, "losses.py") == DENIED
    assert code_of(trainer.list, service.root) == DENIED
    trainer.write(exports, "x")
    assert code_of(rollout.write, exports, "x") == DENIED
    trainer.leave(), rollout.leave()
