"""`hone run` names the cause of bad input, exits 2, and creates nothing."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file
from support.runs import read_lines, write_lines


@pytest.fixture
def model(project, tiny_model):
    copy = shutil.copytree(tiny_model, project.folder / "model")
    project.settings["model"]["name"] = str(copy)
    project.save()
    return copy


@pytest.fixture
def refusal(hone, project):
    def run(*overrides):
        result = hone("run", project.spec, *overrides)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        assert not project.run.exists()
        return result.stderr

    return run


def test_a_misspelt_key(project, refusal):
    project.spec.write_text(project.spec.read_text().replace("group_size", "group_sise"))
    message = refusal()
    assert "digits.yaml:" in message
    assert "group_sise" in message


def test_a_wrong_type(refusal):
    message = refusal("optim.lr=abc")
    assert "optim.lr" in message
    assert "abc" in message


def test_a_missing_column(refusal):
    assert "topic" in refusal("data.prompt_column=topic")


def test_a_broken_data_line(project, refusal):
    with project.data.open("a") as data:
        data.write('{"prompt": "unfinished\n')
    assert "train.jsonl:25" in refusal()


def test_a_truncated_safetensors_file(model, refusal):
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert str(weights) in refusal()


def test_an_unknown_architecture(model, refusal):
    config = json.loads((model / "config.json").read_text())
    config.update(model_type="mamba", architectures=["MambaForCausalLM"])
    (model / "config.json").write_text(json.dumps(config))
    message = refusal().lower()
    assert "mamba" in message
    assert "llama" in message


def test_only_long_prompts(project, refusal):
    write_lines(project.data, [{"prompt": "x" * 100}] * 3)
    assert "seq_len" in refusal()


def test_a_long_prompt_is_skipped_and_one_that_just_fits_is_cut_short(hone, project):
    # The chat template adds three tokens, and seq_len is 64.
    rows = [*read_lines(project.data)[:3], {"prompt": "x" * 61}, {"prompt": "x" * 59}]
    write_lines(project.data, rows)
    del project.settings["max_steps"]
    project.save()
    result = hone("run", project.spec, "epochs=2", "data.shuffle=false")
    assert result.returncode == 0, result.stderr
    assert "train.jsonl:4" in result.stderr
    assert f"longer than model.seq_len: 1, the first at {project.data}:4" in result.stderr
    assert [step["skipped_prompts"] for step in project.trace("step")] == [1, 1]
    assert max(len(line["token_ids"]) for line in project.rollouts("step_1") if line["row"] == 4) == 2


def test_bad_weights_that_only_a_worker_sees_exit_2_and_the_run_can_be_retried(hone, project, model):
    path = model / "model.safetensors"
    whole = path.read_bytes()
    save_file({name: t.clone() for name, t in load_file(path).items() if name != "model.norm.weight"}, path)
    result = hone("run", project.spec)
    assert result.returncode == 2
    assert "model.norm.weight" in result.stderr

    path.write_bytes(whole)
    assert hone("run", project.spec).returncode == 0
    assert len(project.trace("run_start")) == 1


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "run"),
        (["train"], "train"),
        (["run"], "SPEC"),
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "a.yaml", "--resume", "--restart"], "--resume"),
        (["bench", "gpt9", "laptop"], "smollm2-135m"),
        (["bench", "smollm2-135m", "laptop", "max_steps=1"], "warm-up"),
        (["bench", "smollm2-135m", "laptop", "data.system_prompt=hi"], "its own"),
    ],
)
def test_usage_errors(hone, tmp_path, args, cause):
    result = hone(*args, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
