"""Loss settings and teachers that cannot work are refused, before any weights load."""

import json
import shutil

import pytest
from support.runs import Project

DISTILL = ["algorithm=distill", "loss.teacher=/teacher"]


@pytest.fixture
def project(tmp_path, tiny_model):
    return Project(tmp_path, tiny_model)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss.clip_high=0.3"], "loss.clip_high does nothing with loss.type default"),
        (["loss.type=ipo", "loss.ratio=sequence"], "loss.ratio does nothing with loss.type ipo"),
        (["loss.type=ipo", "loss.dppo_mask_low=0.1"], "loss.dppo_mask_low does nothing with loss.type ipo"),
        (["loss.type=clip", "loss.kl_tau=0.1"], "loss.kl_tau does nothing with loss.type clip"),
        (["loss.ipo_threshold=0.3"], "loss.ipo_threshold does nothing with loss.type default"),
        (["loss.import_path=a.b"], "loss.import_path does nothing with loss.type default"),
        (["loss.type=clip", "loss.clip_low=1.5"], "loss.clip_low must be from 0 to 1"),
        (["loss.reference_kl=-1"], "loss.reference_kl must be 0 or more"),
        (["loss.type=custom"], "loss.type custom needs loss.import_path"),
        (["loss.type=custom", "loss.import_path=mine"], "loss.import_path must be module.function"),
        (["loss.ce_weight=0.1"], "loss.ce_weight trains on what an environment replies"),
        (["loss.teacher=/teacher"], "loss.teacher needs algorithm distill"),
        (["algorithm=distill"], "algorithm distill needs loss.teacher"),
        ([*DISTILL, "loss.type=clip"], "loss.type does nothing with algorithm distill"),
        ([*DISTILL, "loss.reference_kl=0.1"], "loss.reference_kl does nothing with algorithm distill"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(hone, project, overrides, message):
    result = hone("config", project.spec, *overrides)
    assert result.returncode == 2
    assert message in result.stderr


def test_sft_has_no_token_export(hone, project):
    result = hone("config", project.supervised().spec, "token_export=true")
    assert result.returncode == 2
    assert "token_export" in result.stderr
    assert "algorithm sft" in result.stderr


def swap_two_tokens(tokenizer):
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("tokenizer.json", swap_two_tokens, "another vocabulary than model.name: id 5 is"),
        ("tokenizer.json", lambda t: t["added_tokens"].append({"id": 101, "content": "<x>"}), "id 101 is"),
        ("tokenizer.json", lambda t: t.pop("model"), "holds no vocabulary"),
        ("config.json", lambda c: c.update(vocab_size=90), "its vocabulary has 90 ids"),
        ("config.json", lambda c: c.update(model_type="gpt2", architectures=["GPT2LMHeadModel"]), "gpt2"),
    ],
)
def test_a_teacher_that_reads_ids_otherwise_is_refused(hone, project, tiny_model, file, change, message):
    teacher = shutil.copytree(tiny_model, project.folder / "teacher")
    contents = json.loads((teacher / file).read_text())
    change(contents)
    (teacher / file).write_text(json.dumps(contents))
    result = hone("run", project.spec, "algorithm=distill", f"loss.teacher={teacher}")
    assert result.returncode == 2
    assert "loss.teacher: " in result.stderr
    assert message in result.stderr
    assert not project.run.exists()
