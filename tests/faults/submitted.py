"""A run that was submitted over gRPC, and a watcher that follows it through every restart."""

import json
import threading
import time

import grpc
from faults.protocol import message, serialize
from faults.run_files import RunFiles


class Api:
    def __init__(self, address, token):
        options = [("grpc.enable_http_proxy", 0)]
        options += [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        self.channel = grpc.insecure_channel(address, options)
        self.metadata = [("authorization", f"Bearer {token}")]

    def _method(self, kind, name):
        return kind(f"/hone.v1.RunService/{name}", serialize, message("Run").FromString)

    def call(self, name, /, **fields):
        request = message(f"{name}Request")(**fields)
        method = self._method(self.channel.unary_unary, name)
        return method(request, metadata=self.metadata, timeout=60, wait_for_ready=True)

    def watch(self, **fields):
        request = message("WatchRunRequest")(**fields)
        method = self._method(self.channel.unary_stream, "WatchRun")
        return method(request, metadata=self.metadata, wait_for_ready=True)


class Submitted(RunFiles):
    def __init__(self, api, state_dir, run_id, spec):
        super().__init__(state_dir / "runs" / run_id)
        self.api, self.id, self.spec = api, run_id, spec
        self.run = api.call("SubmitRun", spec_yaml=json.dumps(spec), run_id=run_id, request_id=run_id)
        self.watched = []  # each change of `last_step`, as [step, loss]
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while not self.ended:
            try:
                for run in self.api.watch(name=self.run.name, after_step=self.step):
                    if run.HasField("last_step") and run.last_step.step != self.step:
                        self.watched.append([run.last_step.step, run.last_step.loss])
                    self.run = run
            except grpc.RpcError:
                time.sleep(0.05)
            except ValueError:  # the channel was closed
                return

    @property
    def step(self):
        return self.watched[-1][0] if self.watched else 0

    @property
    def ended(self):
        return self.run.HasField("end_time")

    @property
    def state(self):
        return (
            self.run.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number[self.run.state].name[10:]
        )

    def cancel(self):
        self.api.call("CancelRun", name=self.run.name)

    def describe(self):
        waiting = f", waiting for {self.run.waiting_for}" if self.run.waiting_for else ""
        return f"{self.id} is {self.state} after step {self.step}{waiting} {self.run.error.message}".strip()

    def record(self):
        """What the checks need besides the files."""
        return {
            "id": self.id,
            "spec": self.spec,
            "state": self.state,
            "error": self.run.error.message,
            "watched": self.watched,
        }
