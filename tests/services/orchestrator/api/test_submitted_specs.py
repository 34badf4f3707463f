"""What a submitted spec may read, write, run and dial."""

import json
import os
import shutil

import pytest
from hone import Error
from support.fake_hub import REPOSITORY, FakeHub
from support.runs import write_lines
from support.service import Service, grpo_spec, sft_spec

OFFLINE = {"HF_HUB_OFFLINE": "1"}
PATH_KEYS = [
    "data.path",
    "eval.data.path",
    "model.name",
    "model.lora.adapter_path",
    "tokenizer.name",
    "tokenizer.chat_template",
    "loss.teacher",
    "environments.0.data.path",
    "environments.0.eval_data.path",
]


@pytest.fixture(scope="module")
def service(bin_dir, tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("service")
    with Service(bin_dir, folder, tiny_model, env={**OFFLINE, "HF_HOME": str(folder / "hf")}) as started:
        outside = shutil.copytree(tiny_model, folder / "root-2")
        write_lines(outside / "secret.jsonl", [{"prompt": "secret", "answer": "1"}])
        (started.root / "away").symlink_to(outside)
        yield started


def refusal(service, overrides, spec=None):
    with pytest.raises(Error) as raised:
        service.client.submit(spec or grpo_spec(), overrides)
    return raised.value


@pytest.mark.parametrize("key", PATH_KEYS)
def test_a_path_outside_is_refused_whether_or_not_it_exists(service, key):
    upload = service.client.upload(service.root / "prompts.jsonl").rpartition("/")[0]
    for folder in [
        f"{service.folder}/root-2",
        "../root-2",
        "away",
        "./away/../away",
        f"{upload}/../../../root-2",
    ]:
        assert refusal(service, {key: f"{folder}/"}).code == "PERMISSION_DENIED"
        there, absent = (refusal(service, {key: f"{folder}/{name}.jsonl"}) for name in ("secret", "absent"))
        assert there.code == absent.code == "PERMISSION_DENIED"
        assert there.message.replace("secret", "absent") == absent.message


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("data.path", "train/part.jsonl"),
        ("data.path", "README.md"),
        ("model.name", "tokenizer.json"),
        ("model.name", ".hidden.safetensors"),
        ("tokenizer.name", "chat_template.jinja"),
        ("loss.teacher", "config.json"),
        ("model.lora.adapter_path", "adapter_model.safetensors"),
    ],
)
def test_a_link_inside_a_folder_may_not_lead_outside(service, tmp_path, key, name):
    link = service.root / tmp_path.name / name
    link.parent.mkdir(parents=True)
    messages = set()
    for target in ("secret.jsonl", "absent.jsonl"):
        link.unlink(missing_ok=True)
        link.symlink_to(service.folder / "root-2" / target)
        refused = refusal(service, {key: f"./{tmp_path.name}"})
        assert refused.code == "PERMISSION_DENIED"
        messages.add(refused.message)
    assert len(messages) == 1 and name in messages.pop()


def test_links_within_the_root_are_followed_and_pipes_are_not_opened(service):
    (service.root / "shards").mkdir()
    (service.root / "shards" / "train.jsonl").symlink_to("../prompts.jsonl")
    (service.root / "current").symlink_to(service.root / "model")
    overrides = {"data.path": "shards", "model.name": service.root / "current"}
    assert not service.client.submit(grpo_spec(), overrides).ended
    os.mkfifo(service.root / "shards" / "pipe.jsonl")
    for path in ("shards", "shards/pipe.jsonl"):
        assert "neither a file nor a folder" in refusal(service, {"data.path": path}).message


@pytest.mark.parametrize(
    "overrides",
    [
        {"rewards.0": {"type": "python", "import_path": "os.getcwd"}},
        {"rewards.0": {"type": "grpc", "address": "127.0.0.1:1"}},
        {"eval.rewards.0": {"type": "python", "import_path": "os.getcwd"}},
        {"environments.0.tools": ["os.getcwd"]},
        {"environments.0.import_path": "os.getcwd"},
        {"environments.0.address": "127.0.0.1:1"},
        {"loss.type": "custom", "loss.import_path": "os.getcwd"},
        {"python.path": ["model"]},
        {"env_vars.OMP_NUM_THREADS": ""},
        {"heartbeat.url": "http://127.0.0.1:1/"},
        {"wandb": {}},
        {"rollout.api_port": 8000},
        {"weight_broadcast.type": "nccl", "weight_broadcast.port": 8000},
        {"weight_broadcast.type": "nccl", "weight_broadcast.host": "127.0.0.1"},
    ],
)
def test_code_addresses_and_ports_need_the_operators_leave(service, overrides):
    refused = refusal(service, overrides)
    assert refused.code == "PERMISSION_DENIED" and "--allow-code" in refused.message


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("output_dir", "out"),
        ("ckpt.output_dir", "out"),
        ("trace_path", "out"),
        ("memory_profiler_path", "out"),
        ("ckpt.resume_step", 2),
        ("ckpt.skip_optimizer", True),
        ("log.level", "debug"),
        ("rollout.replicas", 2),
        ("python.max_workers", 2),
        ("data.path", "absent.jsonl"),
        ("data.path", f"uploads/{'0' * 64}/rows.jsonl"),
        ("model.name", "prompts.jsonl/"),
        ("model.name", "not a hub id"),
        ("model.lora.target_modules", ["absent"]),
        ("name", "n" * 181),
    ],
)
def test_what_would_be_ignored_or_fail_is_refused_by_its_key(service, key, value):
    refused = refusal(service, {"placement": "split", key: value})
    assert refused.code == "INVALID_ARGUMENT" and refused.message.startswith(key)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": 77}, "algorithm must be"),
        ({"advantage": {"filters": [77]}}, "advantage.filters must be"),
        ({"optim": {"lr": "NaN"}}, "optim.lr must be a finite"),
        ({"rewards": [{"type": "REWARD_TYPE_LENGTH", "kwargs": {"json": "[1"}}]}, "must be a JSON object"),
        ({"rewards": [{"type": 7, "kwargs": {"json": '{"a":' * 20 + "1" + "}" * 20}}]}, "nests over"),
        ({"environments": [{}] * 5000}, "over 256"),
        ({"tokenizer": {"chat_template": "{{" + "x" * (1 << 20)}}, "1 MiB"),
    ],
)
def test_a_message_gets_the_checks_that_yaml_does(service, settings, message):
    spec = {"model": {"name": "model"}, "data": {"path": "prompts.jsonl"}, "rewards": [{"type": 4}]}
    answers, error = service.grpcurl("SubmitRun", {"spec": {**spec, **settings}})
    assert answers == [] and "InvalidArgument" in error and message in error


def test_indexes_and_cards_cannot_name_files_outside_and_links_are_checked_again(
    bin_dir, tmp_path, tiny_model
):
    with Service(bin_dir, tmp_path, tiny_model) as service:
        outside = shutil.copytree(service.root, tmp_path / "outside")
        sharded = shutil.copytree(tiny_model, service.root / "sharded")
        (sharded / "model.safetensors").unlink()
        index = {"weight_map": {"lm_head.weight": "../../outside/model/model.safetensors"}}
        (sharded / "model.safetensors.index.json").write_text(json.dumps(index))
        (service.root / "card").mkdir()
        card = (
            "---\nconfigs:\n- {config_name: default, data_dir: ../../outside, data_files: chats.jsonl}\n---\n"
        )
        (service.root / "card" / "README.md").write_text(card)
        swapped = shutil.copy(service.root / "chats.jsonl", service.root / "swapped.jsonl")
        runs = {
            "same folder": service.client.submit(sft_spec(), {"model.name": "sharded"}),
            "no such file": service.client.submit(sft_spec(), {"data.path": "card"}),
            "outside": service.client.submit(sft_spec(), {"data.path": "swapped.jsonl"}),
        }
        swapped.unlink()
        swapped.symlink_to(outside / "chats.jsonl")
        service.worker()
        for message, run in runs.items():
            ended = service.client.wait(run, timeout=60)
            assert (ended.state, ended.step) == ("failed", 0) and message in ended.error


def test_with_no_root_a_hub_id_is_pinned_and_is_never_a_local_folder(
    bin_dir, tmp_path, tiny_model, monkeypatch
):
    hub = FakeHub(tiny_model, tmp_path / "hf" / "hub")
    decoy = tmp_path / "cwd" / REPOSITORY
    decoy.mkdir(parents=True)
    (decoy / "config.json").write_text("{}")
    write_lines(decoy.with_name("rows"), [{"prompt": "secret", "answer": "1"}])
    shutil.copytree(tiny_model, decoy / "deeper")
    monkeypatch.chdir(tmp_path / "cwd")
    try:
        with Service(bin_dir.absolute(), tmp_path, tiny_model, env=hub.env, data_root=False) as service:
            client = service.client
            names = {"model.name": REPOSITORY, "loss.teacher": REPOSITORY, "algorithm": "distill"}
            names["data.path"] = client.upload(service.root / "prompts.jsonl")
            for key, path in [
                ("data.path", f"{service.root}/chats.jsonl"),
                ("model.name", "org/tiny/deeper"),
            ]:
                assert "no --data-root" in refusal(service, {**names, key: path}).message
            run = client.submit(grpo_spec(max_steps=1), names)
            local_rows = client.submit(grpo_spec(), {**names, "data.path": "org/rows"})
            pinned = hub.commit
            service.worker()
            assert client.wait(run, timeout=60).state == "succeeded"
            assert service.trace(run, "run_start")[0]["revision"] == pinned
            assert "no such dataset" in client.wait(local_rows, timeout=60).error
    finally:
        hub.close()
