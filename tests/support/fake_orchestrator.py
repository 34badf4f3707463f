"""The orchestrator's side of workers.proto, on grpcio, doing only what a test tells it to."""

import contextlib
import functools
import itertools
import queue
import random
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from prometheus_client.parser import text_string_to_metric_families
from support.runs import DEVICE, Background, addresses, wait_until

PROTO = Path(__file__).resolve().parents[2] / "proto"


@functools.cache
def _pool():
    command = ["protoc", "-I", PROTO, "--include_imports", "-o/dev/stdout", "hone/v1/workers.proto"]
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file:
        pool.Add(file)
    return pool


@functools.cache
def _classes():
    """All are kept alive, so that none is collected while another thread uses it."""
    names = [f"hone/v1/{name}.proto" for name in ("workers", "batch", "spec")]
    return message_factory.GetMessageClassesForFiles(names, _pool())


def message_class(name):
    return _classes()[f"hone.v1.{name}"]


def message(kind, /, **fields):
    return json_format.ParseDict(fields, message_class(kind)())


def run_spec(model, folder, lora=(), **settings):
    """As the orchestrator would resolve it. Like that, it makes the folder for snapshots."""
    (folder / "broadcasts").mkdir(parents=True, exist_ok=True)
    adapter = {"rank": 4, "target_modules": ["all-linear"], **dict(lora or ())}
    return {
        "device": f"DEVICE_{DEVICE.upper()}",
        "placement": "PLACEMENT_SPLIT",
        "output_dir": str(folder),
        "model": {"name": str(model), "seq_len": 256, **({} if lora is None else {"lora": adapter})},
        "optim": {"lr": 0.01},
        **settings,
    }


def group_batch(step, groups=2, size=3, length=6, advantage=1.0):
    """A delivery of random groups, which depend on the step alone."""
    draw, segments = random.Random(step), []
    for _ in range(groups):
        parent = len(segments)
        segments.append({"token_ids": draw.choices(range(5, 90), k=length)})
        segments += [
            {
                "parent": parent,
                "token_ids": draw.choices(range(5, 90), k=length),
                "logprobs": [-4.6] * length,
                "advantages": [advantage * draw.uniform(-1, 1)] * length,
                "rl_weights": [1] * length,
            }
            for _ in range(size)
        ]
    return {"batch": {"format_version": 1, "step": step, "tokens": {"segments": segments}}}


class Lease:
    def __init__(self, epoch, request):
        self.epoch, self.request = epoch, request
        self.heartbeats = []
        self.revoked = False
        self.outbox = queue.Queue()
        self.events = queue.Queue()

    def send(self, run="a", attempt=1, **command):
        self.outbox.put(
            message("WorkerCommand", run_id=run, attempt=attempt, lease_epoch=self.epoch, **command)
        )

    def next_event(self, unless=()):
        """Or the failure of a lease in `unless`, for which this one would wait."""
        for _ in range(600):
            with contextlib.suppress(queue.Empty):
                return self.events.get(timeout=0.1)
            for event in (event for other in unless for event in list(other.events.queue)):
                if event.HasField("failure"):
                    return event
        raise TimeoutError("no event in 60 s")

    def ask(self, run="a", attempt=1, **command):
        self.send(run, attempt, **command)
        event = self.next_event()
        assert (event.run_id, event.attempt, event.lease_epoch) == (run, attempt, self.epoch)
        assert not event.HasField("failure"), event.failure.message
        return getattr(event, event.WhichOneof("event"))

    def end(self, code=grpc.StatusCode.OK):
        self.outbox.put(code)

    def stalled_in(self, phase, seconds=0):
        name = f"WORKER_PHASE_{phase}"
        wanted = _pool().FindEnumTypeByName("hone.v1.WorkerPhase").values_by_name[name].number
        return any(beat.phase == wanted and beat.stalled_seconds >= seconds for beat in self.heartbeats[-1:])


class FakeOrchestrator:
    def __init__(self):
        self.lease_seconds = 8
        self.reads_events = True
        self.awake = threading.Event()  # while it is clear, calls that come get no answer
        self.awake.set()
        self.unanswered_registrations = 0
        self._epochs, self._leases, self._attached = itertools.count(1), {}, queue.Queue()
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        def handler(make, function, request):
            return make(function, message_class(request).FromString, lambda reply: reply.SerializeToString())

        methods = {
            "Register": handler(grpc.unary_unary_rpc_method_handler, self._register, "RegisterRequest"),
            "Heartbeat": handler(grpc.unary_unary_rpc_method_handler, self._heartbeat, "HeartbeatRequest"),
            "Work": handler(grpc.stream_stream_rpc_method_handler, self._work, "WorkerEvent"),
        }
        service = grpc.method_handlers_generic_handler("hone.v1.WorkerService", methods)
        options = [("grpc.http2.bdp_probe", 0)]  # so that what is not read soon holds the sender up
        self._server = grpc.server(ThreadPoolExecutor(32), [service], options=options)
        self.address = f"127.0.0.1:{self._server.add_insecure_port(self.address)}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def next_lease(self):
        return self._attached.get(timeout=60)

    def _sleep_if_frozen(self, context):
        if not self.awake.is_set():
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait()

    def _register(self, request, context):
        self.unanswered_registrations += not self.awake.is_set()
        self._sleep_if_frozen(context)
        lease = Lease(next(self._epochs), request)
        self._leases[lease.epoch] = lease
        times = {"heartbeat_interval_seconds": 0.1, "lease_seconds": self.lease_seconds}
        return message("RegisterResponse", lease_epoch=lease.epoch, **times)

    def _heartbeat(self, request, context):
        self._sleep_if_frozen(context)
        lease = self._leases[request.lease_epoch]
        if lease.revoked:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the lease is over")
        lease.heartbeats.append(request)
        return message("HeartbeatResponse")

    def _work(self, events, context):
        lease = self._leases[next(events).lease_epoch]

        def read():
            with contextlib.suppress(grpc.RpcError):
                for event in events:
                    lease.events.put(event)

        if self.reads_events:
            threading.Thread(target=read, daemon=True).start()
        if not context.add_callback(lease.end):
            return
        self._attached.put(lease)
        while not isinstance(command := lease.outbox.get(), grpc.StatusCode):
            yield command
        context.set_code(command)


class Worker(Background):
    def metrics(self):
        """By `name`, or by `name{run}`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{addresses(self.err)[1]}/metrics", timeout=10) as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            sample.name + "".join(f"{{{value}}}" for value in sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def wait_for_log(self, text):
        wait_until(lambda: text in self.stderr(), repr(text))


@pytest.fixture
def orchestrator():
    fake = FakeOrchestrator()
    yield fake
    fake.stop()


@pytest.fixture
def start_worker(orchestrator, bin_dir, tmp_path):
    started = []

    def start(*flags, program="hone-trainer", wrapper=(), env=None):
        command = [*wrapper, bin_dir / program, "--orchestrator", orchestrator.address, *flags]
        env = {"HONE_PYTHON": sys.executable, "OMP_NUM_THREADS": "1", **(env or {})}
        started.append(Worker(command, tmp_path / f"worker-{len(started)}", env))
        return started[-1]

    yield start
    for worker in started:
        worker.stop()
