"""The messages of runs.proto, and a run as Python sees it."""

from __future__ import annotations

import dataclasses
from datetime import datetime, timezone
from typing import Any

from google.protobuf import message_factory

from hone import wire

# In wire.py's notation. A spec travels as YAML, and a state as its number.
FIELDS = {
    "Timestamp": "seconds:int64 nanos:int32",
    "SubmitRunRequest": "spec:bytes spec_yaml:string? overrides:string[] run_id:string request_id:string",
    "GetRunRequest": "name:string",
    "ListRunsRequest": "page_size:int32 page_token:string",
    "ListRunsResponse": "runs:Run[] next_page_token:string",
    "WatchRunRequest": "name:string after_step:int64?",
    "CancelRunRequest": "name:string",
    "UploadDataRequest": "file_name:string data:bytes sha256:string",
    "Upload": "name:string size_bytes:int64 sha256:string",
    "Artifact": "name:string size_bytes:int64 etag:string",
    "ListArtifactsRequest": "parent:string page_size:int32 page_token:string",
    "ListArtifactsResponse": "artifacts:Artifact[] next_page_token:string",
    "DownloadArtifactRequest": "name:string offset:int64 etag:string",
    "DownloadArtifactResponse": "data:bytes",
    "Run": "name:string state:int32 create_time:Timestamp first_token_time:Timestamp end_time:Timestamp"
    " total_steps:int64? last_step:StepSummary first_evaluation:Evaluation last_evaluation:Evaluation"
    " device:string peak_flops:double warnings:string[] warning_count:int64 result_path:string"
    " error:RunError resumed_step:int64 checkpoint_step:int64? recoveries:int64 waiting_for:string"
    " workers:string[]",
    "RunError": "message:string bad_input:bool worker:string",
    "StepSummary": "step:int64? loss:double? lr:double? grad_norm:double? tokens:int64? seconds:double?"
    " reward:double? rewards:double{} entropy:double? mismatch_kl:double? staleness:int64?"
    " generate_seconds:double? train_seconds:double? trained_tokens:int64? masked_fraction:double?"
    " truncated_fraction:double? skipped_groups:int64? skipped_prompts:int64? peak_device_bytes:int64?"
    " skipped_rows:int64? truncated_rows:int64? epoch:double? unscored_samples:int64?"
    " filtered_samples:int64? turns:double? environments:double{} metrics:double{}"
    " rank_sent_bytes:int64? update_bytes:int64? snapshot_bytes:int64? weights_hash:string?"
    " publish_seconds:double? sync_seconds:double? update_norm:double? skipped:string? hash_before:string?"
    " mean_tokens:double?",
    "Evaluation": "step:int64? reward:double? rewards:double{} samples:int64? skipped_prompts:int64?"
    " seconds:double? loss:double? trained_tokens:int64? pass_at:double{} mean_tokens:double?"
    " max_tokens:int64? truncated_fraction:double? no_signal_fraction:double? unscored_samples:int64?"
    " turns:double? metrics:double{} environments:Evaluation{}",
}
STATES = ["unspecified", "starting", "running", "cancelling", "succeeded", "failed", "cancelled", "queued"]

_CLASSES = message_factory.GetMessages([wire.file_descriptor("runs", FIELDS)])


def message_class(name: str) -> Any:
    return _CLASSES[f"{wire.PACKAGE}.{name}"]


def _plain(value: Any) -> Any:
    if hasattr(value, "ListFields"):
        return {field.name: _plain(member) for field, member in value.ListFields()}
    return {key: _plain(value[key]) for key in sorted(value)} if hasattr(value, "keys") else value


def _time(stamp: Any) -> datetime:
    return datetime.fromtimestamp(stamp.seconds + stamp.nanos / 1e9, timezone.utc)


@dataclasses.dataclass(frozen=True)
class Run:
    """A run at one moment. Its steps and evaluations have the keys of their lines in the trace."""

    id: str
    state: str
    create_time: datetime
    end_time: datetime | None
    total_steps: int | None
    last_step: dict[str, Any] | None
    first_evaluation: dict[str, Any] | None
    last_evaluation: dict[str, Any] | None
    checkpoint_step: int | None
    recoveries: int
    waiting_for: str
    device: str
    workers: tuple[str, ...]
    warnings: tuple[str, ...]
    error: str | None

    @property
    def step(self) -> int:
        return int((self.last_step or {}).get("step", 0))

    @property
    def ended(self) -> bool:
        return self.end_time is not None

    @classmethod
    def from_message(cls, run: Any) -> Run:
        def optional(name: str) -> Any:
            return _plain(getattr(run, name)) if run.HasField(name) else None

        return cls(
            id=run.name.removeprefix("runs/"),
            state=STATES[run.state] if 0 <= run.state < len(STATES) else str(run.state),
            create_time=_time(run.create_time),
            end_time=_time(run.end_time) if run.HasField("end_time") else None,
            total_steps=optional("total_steps"),
            last_step=optional("last_step"),
            first_evaluation=optional("first_evaluation"),
            last_evaluation=optional("last_evaluation"),
            checkpoint_step=optional("checkpoint_step"),
            recoveries=run.recoveries,
            waiting_for=run.waiting_for,
            device=run.device,
            workers=tuple(run.workers),
            warnings=tuple(run.warnings),
            error=run.error.message if run.HasField("error") else None,
        )
