"""RunService on a real orchestrator, as grpcurl and Python's gRPC meet it."""

import hashlib
import itertools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hone import Client, Error
from hone.runs import message_class
from support.runs import Project, addresses, wait_until
from support.service import Service, grpo_spec, sft_spec
from support.tiny_models import save_tiny_model

SECRETS = {"HONE_TOKEN": "the-services-s3cret", "HF_TOKEN": "hf_s3cret"}


@pytest.fixture
def service(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model) as started:
        yield started


@pytest.fixture
def stream(service):
    """Any method, with any number of requests, each given as its fields."""
    with grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(method, answer, requests):
            kind = message_class(f"{method}Request")
            send = channel.stream_stream(
                f"/hone.v1.RunService/{method}", kind.SerializeToString, message_class(answer).FromString
            )
            return send((kind(**fields) for fields in requests), timeout=60)

        yield call


def code_of(answers):
    with pytest.raises(grpc.RpcError) as raised:
        list(answers)
    return raised.value.code().name


def changes(values):
    return [value for value, _ in itertools.groupby(values)]


def test_grpcurl_submits_and_watches_by_reflection_alone(service):
    spec = {
        "name": "sums",
        "algorithm": "ALGORITHM_SFT",
        "model": {"name": "model", "seq_len": 64, "lora": {}},
        "data": {"path": "chats.jsonl"},
        "eval": {"data": {"path": "chats.jsonl"}, "interval": 2},
    }
    [run], _ = service.grpcurl("SubmitRun", {"spec": spec, "overrides": ["max_steps=5"]})
    assert run["name"].startswith("runs/sums")
    run_id = run["name"].removeprefix("runs/")
    wait_until(lambda: "trainer" in service.client.get(run_id).waiting_for, "the reason to wait")
    assert service.client.get(run_id).state == "queued"
    service.worker()

    def watch(after_step):
        seen, error = service.grpcurl("WatchRun", {"name": run["name"], "after_step": after_step})
        assert error == "" and seen[-1]["state"] == "RUN_STATE_SUCCEEDED"
        assert not any("end_time" in message for message in seen[:-1])
        steps = changes(int(message["last_step"]["step"]) for message in seen if "last_step" in message)
        return steps, changes(int(m["last_evaluation"]["step"]) for m in seen if "last_evaluation" in m)

    assert watch(0) == ([1, 2, 3, 4, 5], [0, 2, 4, 5])
    service.restart()
    assert watch(0) == ([1, 2, 3, 4, 5], [0, 2, 4, 5])
    assert watch(2) == ([2, 3, 4, 5], [2, 4, 5])
    assert watch(9) == ([5], [5])
    assert len(service.grpcurl("WatchRun", {"name": run["name"]})[0]) == 1


def test_a_retry_gives_the_same_run_even_after_a_restart(service):
    client = service.client
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: client.submit(sft_spec(), request_id="once"), range(8)))
    assert len({run.id for run in runs}) == 1
    client.submit(sft_spec(), run_id="mine")
    service.restart()
    with pytest.raises(Error, match="ALREADY_EXISTS"):
        client.submit(sft_spec(), run_id="mine")
    for ids in [{"run_id": "../up"}, {"run_id": ".hidden"}, {"run_id": "x" * 64}, {"request_id": "a\nb"}]:
        with pytest.raises(Error, match="INVALID_ARGUMENT"):
            client.submit(sft_spec(), **ids)
    (service.root / "chats.jsonl").unlink()
    again = client.submit(sft_spec(), request_id="once")
    assert (again.id, again.create_time) == (runs[0].id, runs[0].create_time)
    assert [run.id for run in client.list()] == ["mine", again.id]


def test_pages_neither_repeat_nor_skip_while_runs_arrive(service):
    ids = [service.client.submit(sft_spec()).id for _ in range(6)]
    listed = []
    for run in service.client.list(page_size=2):
        listed.append(run.id)
        service.client.submit(sft_spec())
    assert listed == ids[::-1]
    [page], _ = service.grpcurl("ListRuns", {"page_size": 12})
    assert len(page["runs"]) == 12 and "next_page_token" not in page
    [page], _ = service.grpcurl("ListRuns", {"page_size": 1})
    for method, request in [
        ("ListRuns", {"page_size": -1}),
        ("ListRuns", {"page_token": "3"}),
        ("ListArtifacts", {"parent": f"runs/{ids[0]}", "page_token": page["next_page_token"]}),
        ("GetRun", {"name": ids[0]}),
        ("WatchRun", {"name": f"runs/{ids[0]}", "after_step": -1}),
    ]:
        assert "InvalidArgument" in service.grpcurl(method, request)[1]
    assert "NotFound" in service.grpcurl("CancelRun", {"name": "runs/absent"})[1]


def test_one_worker_trains_two_models_in_turn(service):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    save_tiny_model(service.root / "other", "qwen3", num_hidden_layers=1)
    runs = {"model": service.client.submit(grpo_spec())}
    runs["other"] = service.client.submit(sft_spec(), {"model.name": "other"})
    service.worker()
    for name, run in runs.items():
        assert service.client.wait(run, timeout=90).state == "succeeded"
        service.client.fetch(run, service.folder / name)
        base = AutoModelForCausalLM.from_pretrained(service.root / name)
        adapted = PeftModel.from_pretrained(base, service.folder / name / "adapter")
        assert all(value.any() for key, value in adapted.state_dict().items() if "lora_B" in key)


def test_every_method_needs_the_token_and_no_file_or_reward_has_it(bin_dir, tmp_path, tiny_model):
    flags = ["--allow-code", "--log-level", "debug"]
    with Service(bin_dir, tmp_path, tiny_model, *flags, env=SECRETS) as service:
        (service.root / "mine.py").write_text(
            "import os\n"
            "assert os.environ['MINE'] == 'set' and 'HONE_TOKEN' not in os.environ\n"
            "def reward(completions): return [sum(map(ord, str(c))) for c in completions]\n"
            "def loss(trainer_logprobs, advantages): return 0.0, [-a for a in advantages]\n"
        )
        spec = grpo_spec(
            rewards=[{"type": "python", "import_path": "mine.reward"}],
            loss={"type": "custom", "import_path": "mine.loss"},
            python={"path": ["."]},
            env_vars={"MINE": "set"},
        )
        run = service.client.submit(spec)
        worker = service.worker("--log-level", "debug")
        ended = service.client.wait(run, timeout=90)
        assert ended.state == "succeeded", ended.error
        with pytest.raises(Error, match="env_vars reaches only the Python"):
            service.client.submit(grpo_spec(env_vars={"MINE": "set"}))

        def listed(address, *name):
            token = ["-H", f"authorization: Bearer {SECRETS['HONE_TOKEN']}"]
            return subprocess.check_output(
                ["grpcurl", "-plaintext", *token, address, "list", *name], text=True
            )

        methods = set()
        for address in (service.address, addresses(worker.err)[0]):
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                for method in (m for name in listed(address).split() for m in listed(address, name).split()):
                    call = channel.stream_stream("/{}/{}".format(*method.rsplit(".", 1)))
                    for headers in ([], [("authorization", "Bearer wrong")]):
                        assert code_of(call(iter([b""]), timeout=10, metadata=headers)) == "UNAUTHENTICATED"
                    methods.add(method)
        assert {"hone.v1.RunService.UploadData", "hone.v1.WorkerService.Work"} <= methods
        assert "HONE_TOKEN" in service.hone("runs", env={"HONE_TOKEN": ""}).stderr
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert service.state / "journal.sqlite" in files
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


def test_an_upload_is_kept_only_if_it_is_whole(service, stream):
    data = os.urandom(100_000)
    sha256 = hashlib.sha256(data).hexdigest()

    def upload(*requests):
        return stream("UploadData", "Upload", requests)

    first = {"file_name": "rows.csv", "data": data[:10]}
    listing = {"file_name": "up.folder", "data": f"{sha256}  ../../escaped\n".encode()}
    for requests in [
        [],
        [first, {"data": data[10:]}],
        [first, {"sha256": sha256}],
        [first, {"data": bytes((4 << 20) + 1)}],
        [{"file_name": "../rows.csv", "data": data, "sha256": sha256}],
        [{"file_name": ".data", "data": data, "sha256": sha256}],
    ]:
        assert code_of(upload(*requests)) == "INVALID_ARGUMENT"
    assert code_of(upload({"file_name": "rows.csv", "sha256": sha256})) == "NOT_FOUND"
    assert [path for path in (service.state / "uploads").rglob("*") if path.is_file()] == []

    calls = [upload(first, {"data": data[10:], "sha256": sha256}) for _ in range(4)]
    answers = {(answer.name, answer.size_bytes) for call in calls for answer in call}
    assert answers == {(f"uploads/{sha256}/rows.csv", len(data))}
    [renamed] = upload({"file_name": "rows.tsv", "sha256": sha256})
    assert (service.state / renamed.name).read_bytes() == data
    listing["sha256"] = hashlib.sha256(listing["data"]).hexdigest()
    assert code_of(upload(listing)) == "INVALID_ARGUMENT"
    assert list(service.folder.rglob("escaped")) == []


def test_artifacts_stay_within_the_run_folder(service, stream):
    run = service.client.submit(sft_spec())
    service.worker()
    assert service.client.wait(run, timeout=60).state == "succeeded"
    folder, prefix = service.run_folder(run), f"runs/{run.id}/artifacts/"
    finished = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    hidden = ["state/a", "batches/a", "broadcasts/a", "staging/a", "checkpoints/.step_9.partial/a", "a.7.tmp"]
    for name in hidden:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("in progress")
    (folder / "file").symlink_to(service.root / "chats.jsonl")
    (folder / "linked").symlink_to(service.root)
    os.mkfifo(folder / "pipe")

    listed, request = {}, {"parent": f"runs/{run.id}", "page_size": 3}
    while request.get("page_token") != "":
        [page] = stream("ListArtifacts", "ListArtifactsResponse", [request])
        listed.update((artifact.name.removeprefix(prefix), artifact) for artifact in page.artifacts)
        request["page_token"] = page.next_page_token
    assert list(listed) == sorted(name for name in finished if not name.startswith((".", "state/")))

    def download(name, **fields):
        return stream("DownloadArtifact", "DownloadArtifactResponse", [{"name": prefix + name, **fields}])

    escapes = ["../../journal.sqlite", f"{service.root}/chats.jsonl", "file", "linked/chats.jsonl"]
    assert {code_of(download(name)) for name in [*hidden, *escapes, "pipe", "adapter", ""]} == {"NOT_FOUND"}
    etag, text = listed["spec.yaml"].etag, (folder / "spec.yaml").read_bytes()
    assert b"".join(piece.data for piece in download("spec.yaml", offset=7, etag=etag)) == text[7:]
    assert code_of(download("spec.yaml", offset=len(text) + 1)) == "OUT_OF_RANGE"
    (folder / "spec.yaml").write_bytes(text + b"\n")
    assert code_of(download("spec.yaml", offset=7, etag=etag)) == "ABORTED"


def test_too_many_watchers_are_refused_and_hinder_nothing_else(service, stream):
    run = service.client.submit(sft_spec())
    watchers = []
    for _ in range(256):
        watchers.append(stream("WatchRun", "Run", [{"name": f"runs/{run.id}"}]))
        next(watchers[-1])
    assert code_of(stream("WatchRun", "Run", [{"name": f"runs/{run.id}"}])) == "RESOURCE_EXHAUSTED"
    service.client.cancel(run)
    assert all(list(watcher)[-1].HasField("end_time") for watcher in watchers)
    assert [change.state for change in service.client.watch(run)] == ["cancelled"]


def test_an_orchestrator_with_a_spec_takes_no_other(service, tiny_model):
    project = Project(service.root, tiny_model)
    alone = service.start("hone-orchestrator", "--spec", project.spec)
    with Client(addresses(alone.err)[0], token="") as client:
        assert [run.id for run in client.list()] == ["digits"]
        for call in (lambda: client.submit(sft_spec()), lambda: client.upload(project.data)):
            with pytest.raises(Error, match="FAILED_PRECONDITION"):
                call()
