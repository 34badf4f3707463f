"""What a run records of itself, and what `hone verify` makes of changes to it."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from e2e.test_training import train
from huggingface_hub import ModelCard
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support.proofs import assert_verified, failed, read_record, reseal, sha256, verify
from support.runs import DEVICE, Project, read_lines, write_lines
from support.specs import assert_refused
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
WEIGHTS = "adapter/adapter_model.safetensors"


@pytest.fixture(scope="module")
def finished(hone, tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("proved"), tiny_model).supervised()
    train(hone, project, "max_steps=5", "eval.data.path=" + str(project.folder / "eval.jsonl"))
    return project


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished.run, tmp_path / "copy")


def test_the_records_agree_with_peft_and_the_files(hone, finished, tiny_model):
    assert_verified(hone, finished.run)
    manifest = read_record(finished.run, "manifest")
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny_model), finished.run / "adapter", is_trainable=True
    )
    assert tuple(manifest["parameters"].values()) == model.get_nb_trainable_parameters()
    tensors = load_file(finished.run / WEIGHTS).values()
    assert manifest["result"] == {
        "folder": "adapter",
        "sha256": sha256(finished.run / WEIGHTS),
        "tensors": len(tensors),
        "lora_tensors": len(tensors),
        "elements": sum(x.numel() for x in tensors),
        "nonzeros": sum(int(x.count_nonzero()) for x in tensors),
    }
    assert manifest["data"][0] == {
        "key": "data.path",
        "path": str(finished.data),
        "sha256": sha256(finished.data),
        "samples": 24,
    }
    assert manifest["runtime"]["device_type"] == DEVICE
    assert torch.__version__.startswith(manifest["runtime"]["libtorch_version"])
    assert read_record(finished.run, "training_summary")["loss"]["history"] == [
        step["loss"] for step in finished.trace("step")
    ]


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["optim.type=muon", "model.lora=null", "parallel.trainers=2"],
        ["optim.type=adamw_8bit", "model.lora=null"],
        [
            "model.optimization_dtype=bfloat16",
            "model.lora.use_dora=true",
            "model.lora.modules_to_save=[lm_head]",
        ],
        ["parallel={trainers: 2, dp_replicate: 2}"],
    ],
    ids=["lora", "sharded-muon", "8-bit", "bf16-dora", "replicas"],
)
def test_an_extended_run_verifies_and_its_update_norm_is_the_change_in_its_weights(hone, project, settings):
    project.supervised()
    file = project.run / ("model/model.safetensors" if "model.lora=null" in settings else WEIGHTS)
    saved, hashes = [], []
    for steps in (2, 3):
        train(hone, project, f"max_steps={steps}", *settings)
        assert_verified(hone, project.run)
        saved.append(torch.cat([x.flatten().double() for _, x in sorted(load_file(file).items())]))
        hashes.append(read_record(project.run, "training_proof")["trainable_weights"])
    assert project.trace("step")[2]["update_norm"] == pytest.approx(
        float((saved[1] - saved[0]).norm()), rel=1e-5
    )
    assert hashes[0]["hash_before"] == hashes[1]["hash_before"]
    assert hashes[0]["hash_after"] != hashes[1]["hash_after"]


def test_a_killed_and_resumed_run_verifies(hone, project, launch):
    running, _ = launch("ckpt.interval=1")
    project.wait_for_steps(2)
    running.stop()
    assert "manifest" in failed(hone, project.run)
    train(hone, project, "ckpt.interval=1", f"max_steps={len(project.trace('step')) + 3}")
    assert_verified(hone, project.run)


def test_steps_that_are_skipped_or_have_no_rate_are_not_updates(hone, project):
    train(hone, project, "rewards=[{type: regex, pattern: never matches}]")
    assert {step["skipped"] for step in project.trace("step")} == {"no_signal"}
    assert failed(hone, project.run) == {"weights_changed", "updates"}
    project.supervised()
    train(hone, project, "scheduler.warmup_steps=2", "--restart")
    assert project.trace("step")[0]["lr"] == 0
    assert "2 of 3 steps were updates" in hone("verify", project.run).stdout


def change_a_field(value, draw):
    """In place, of a record that has one."""
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], (dict, list)) and value[key] and draw.random() < 0.8:
        return change_a_field(value[key], draw)
    if draw.random() < 0.3:
        del value[key]
    else:
        value[key] = draw.choice(
            [x for x in (None, -1, 1e308, 2**63, "../x", [], {}, True) if x != value[key]]
        )


def damaged(name, data, draw):
    kind = draw.choice(["byte", "line", "field"])
    lines = data.split(b"\n")
    if kind == "field" and name.endswith(".json"):
        change_a_field(record := json.loads(data), draw)
        return (json.dumps(record, indent=2) + "\n").encode()
    if kind == "field" and name.endswith(".jsonl"):
        change_a_field(record := json.loads(lines[at := draw.randrange(len(lines) - 1)]), draw)
        return b"\n".join([*lines[:at], json.dumps(record).encode(), *lines[at + 1 :]])
    if kind == "line":
        at = draw.randrange(len(lines))
        return b"\n".join(lines[:at] + lines[at : at + 1] * draw.choice([0, 2]) + lines[at + 1 :])
    at = draw.randrange(len(data) if draw.random() < 0.7 else min(len(data), 64))
    return data[:at] + bytes([data[at] ^ draw.randrange(1, 256)]) + data[at + 1 :]


def test_any_change_to_any_recorded_file_fails_a_named_check(hone, run):
    draw = random.Random(0)
    manifest = (run / "manifest.json").read_bytes()
    names = ["manifest.json", *json.loads(manifest)["files"]]
    assert {"spec.yaml", "training_trace.jsonl", WEIGHTS, "adapter/tokenizer.json"} <= set(names)
    for name in names:
        original = (run / name).read_bytes()
        check = "manifest" if name == "manifest.json" else "hashes"
        (run / name).unlink()
        assert check in failed(hone, run), name
        for trial in range(60 if name == "manifest.json" else 15):
            (run / name).write_bytes(damaged(name, original, draw))
            assert check in failed(hone, run), (name, trial)
        (run / name).write_bytes(original)
    assert not failed(hone, run)


def edit_json(name, edit):
    def apply(run):
        edit(record := json.loads((run / name).read_text()))
        (run / name).write_text(json.dumps(record))

    return apply


def edit_trace(edit):
    def apply(run):
        edit(lines := read_lines(run / "training_trace.jsonl"))
        write_lines(run / "training_trace.jsonl", lines)

    return apply


def edit_weights(edit):
    def apply(run):
        edit(tensors := load_file(run / WEIGHTS), min(tensors))
        save_file(tensors, run / WEIGHTS)

    return apply


def unchanged(proof):
    proof["trainable_weights"]["hash_after"] = proof["trainable_weights"]["hash_before"]


FORGERIES = [
    ("steps", edit_trace(lambda lines: lines.pop(3))),
    ("steps", edit_trace(lambda lines: lines[3].update(step=1))),
    ("steps", edit_trace(lambda lines: lines[3].update(loss=None))),
    ("last_loss", edit_json("training_summary.json", lambda summary: summary["loss"].update(last=0.1))),
    ("agreement", edit_trace(lambda lines: lines[0].update(model="other"))),
    ("agreement", edit_trace(lambda lines: lines[-1].update(state="failed"))),
    ("agreement", edit_json("training_summary.json", lambda summary: summary["training"].update(rank=4))),
    ("weights_changed", edit_json("training_proof.json", unchanged)),
    ("updates", edit_json("training_proof.json", lambda proof: proof["updates"][2].update(update_norm=0))),
    ("updates", edit_json("training_proof.json", lambda proof: proof["updates"][2].update(grad_norm=None))),
    ("result", edit_weights(lambda tensors, first: tensors[first].neg_())),
    ("adapter", edit_weights(lambda tensors, first: tensors[first][0].fill_(torch.nan))),
    ("adapter", edit_weights(lambda tensors, first: tensors.pop(first))),
    ("adapter", edit_json("adapter/adapter_config.json", lambda config: config.update(r=4))),
    ("adapter", edit_json("adapter/adapter_config.json", lambda config: config["target_modules"].pop())),
    ("adapter", edit_json("adapter/adapter_config.json", lambda config: config.update(use_dora=True))),
]


def test_with_the_hashes_mended_each_check_still_finds_its_own_fault(hone, finished, tmp_path):
    for number, (check, forge) in enumerate(FORGERIES):
        forge(run := shutil.copytree(finished.run, tmp_path / str(number)))
        reseal(run)
        found = failed(hone, run)
        assert check in found and not found & {"manifest", "hashes"}, (number, found)


def test_the_data_must_be_what_was_trained_on(hone, finished, tmp_path):
    assert verify(hone, finished.run, "--data", finished.data)["data"] == "passed"
    assert failed(hone, finished.run, "--data", finished.folder / "eval.jsonl") == {"data"}
    assert failed(hone, finished.run, "--data", finished.spec) == {"data"}
    assert_refused(hone("verify", tmp_path), "not a run's folder")


def test_a_file_that_a_loader_would_read_cannot_be_added(hone, run):
    (run / "adapter" / "notes.txt").write_text("mine")
    assert_verified(hone, run)
    (run / "adapter" / "adapter_model.bin").write_bytes(b"other weights")
    assert failed(hone, run) == {"hashes"}


def test_data_in_shards_is_given_shard_by_shard(hone, project):
    project.supervised()
    rows = read_lines(project.data)
    (folder := project.folder / "shards").mkdir()
    shards = [folder / "a.jsonl", folder / "b.jsonl"]
    write_lines(shards[0], rows[:3])
    write_lines(shards[1], rows[3:])
    train(hone, project, f"data.path={folder}")
    assert verify(hone, project.run, "--data", shards[0], "--data", shards[1])["data"] == "passed"
    assert failed(hone, project.run, "--data", shards[0]) == {"data"}


def test_what_changed_on_a_resume_is_recorded_and_breaks_a_contract(hone, project, tmp_path):
    project.supervised()
    (contract := tmp_path / "team.yaml").write_text("require: {training.learning_rate: {at_most: 0.5}}")
    train(hone, project, "max_steps=1", "optim.lr=0.9")
    write_lines(project.data, read_lines(project.data)[1:])
    for steps in (2, 3):
        train(hone, project, f"max_steps={steps}", "optim.lr=0.01", "--resume")
        changes = read_record(project.run, "manifest")["changed_on_resume"]
        assert changes == [{"step": 1, "keys": ["data.path", "optim.lr"]}]
    assert "only after step 1" in hone("verify", project.run, "--data", project.data).stdout
    assert failed(hone, project.run, "--contract", contract) == {"contract.unchanged"}


def test_the_example_contract_names_what_a_run_lacks(hone, run):
    flags = ["--contract", ROOT / "configs/contracts/long-context-qlora.yaml"]
    statuses = verify(hone, run, *flags)
    assert statuses["contract.training.optimizer"] == statuses["contract.training.seq_len"] == "failed"
    assert [statuses[f"contract.target_modules.{kind}"] for kind in ("language", "vision")] == [
        "passed",
        "skipped",
    ]

    def as_demanded(manifest):
        manifest["runtime"].update(device_type="cuda", supports_bfloat16=True)
        manifest["training"].update(
            precision="bfloat16", optimizer="paged_adamw_8bit", recomputation="full", seq_len=8192
        )

    reseal(run, as_demanded)
    assert failed(hone, run, *flags) == {"agreement"}


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("\ufeffRequire:\r\n  Training.Method: LoRA\r\n\r\n  training.learning_rate: 2e-3\r\n", set()),
        ("require: {data.0.samples: {at_most: 23}}", {"contract.data.0.samples"}),
        ("kinds: [head]", {"contract.target_modules.head"}),
        ("target_modules: {language: [q_proj, in_proj_z]}", {"contract.target_modules.language"}),
        ("require: {training.optimiser: adamw}", "training.optimizer"),
        ("requires: {steps: 1}", "none of format_version"),
        ("kinds: [language]\nrequire:\n  steps: {at_least: many}", ":3: expected a number"),
        ("require: " + "[" * 5000, "contract.yaml"),
        ("", "one YAML document"),
    ],
)
def test_a_contract_is_followed_or_refused(hone, finished, tmp_path, text, outcome):
    (contract := tmp_path / "contract.yaml").write_text(text, newline="")
    if isinstance(outcome, str):
        assert_refused(hone("verify", finished.run, "--contract", contract), outcome)
    else:
        assert failed(hone, finished.run, "--contract", contract) == outcome


def test_the_model_card_follows_the_run_until_someone_changes_it(hone, project):
    card = project.supervised().run / "adapter" / "README.md"
    train(hone, project, "max_steps=1")
    train(hone, project, "max_steps=2")
    loaded = ModelCard.load(card)
    assert loaded.data.library_name == "peft" and "| steps | 2 |" in loaded.text
    assert str(project.folder.parent) not in loaded.content
    card.write_text(mine := loaded.content.replace("# digits", "# Mine"))
    train(hone, project, "max_steps=3")
    assert card.read_text() == mine
    assert_verified(hone, project.run)
