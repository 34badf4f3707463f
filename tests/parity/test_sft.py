"""SFT through the services, against a plain training loop over transformers and PEFT."""

import json
import re

import pytest
import torch
from parity.oracles import FAMILIES, largest_gap, load, score, with_random_adapter
from peft import PeftModel
from peft.optimizers import create_loraplus_optimizer
from safetensors.torch import load_file
from support.runs import Project
from support.specs import assert_refused, printed_rows
from support.tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

STEPS, RATE = 20, 2e-3
SAMPLES = [list(range(5, 60)), [7, 9, 11, 7, 9, 11]]
EVERYTHING = {"use_dora": True, "bias": "all", "modules_to_save": ["embed_tokens", "lm_head", "norm"]}
VARIANTS = {
    "full": ("qwen3", None),
    "lora": ("llama", {}),
    "rslora": ("qwen3", {"use_rslora": True}),
    "dora": ("qwen2", {"use_dora": True}),
    "lora-only biases": (
        "llama-tied-biased",
        {"bias": "lora_only", "target_modules": ["q_proj", "v_proj", "up_proj"]},
    ),
    "saved projection": ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["k_proj", "lm_head"]}),
    "everything": ("llama-tied-biased", EVERYTHING),
}


def torch_loss(model, rows):
    width = max(len(row["token_ids"]) for row in rows)
    ids = torch.tensor([row["token_ids"] + [0] * (width - len(row["token_ids"])) for row in rows])
    mask = torch.tensor([row["loss_mask"] + [0] * (width - len(row["loss_mask"])) for row in rows])
    return model(ids, labels=ids.masked_fill(mask == 0, -100)).loss


def torch_losses(model, optimizer, rows):
    schedule = get_cosine_schedule_with_warmup(optimizer, 3, STEPS)
    losses = []
    for step in range(STEPS):
        loss = torch_loss(model, (rows * STEPS)[4 * step : 4 * step + 4])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def make_case(folder, family, lora):
    base = save_tiny_model(folder / "model", **FAMILIES[family])
    project = Project(folder, base).supervised(
        max_steps=STEPS,
        data={"path": "train.jsonl", "shuffle": False},
        eval={"data": {"path": "eval.jsonl"}},
        optim={"lr": RATE},
        scheduler={"type": "cosine", "warmup_steps": 3},
        matmul_precision="highest",
    )
    project.settings["model"] = {"name": str(base), "dtype": "float32"}
    model = load(base)
    if lora is not None:
        model = with_random_adapter(model, **lora)
        model.save_pretrained(folder / "start")
        project.settings["model"]["lora"] = {"adapter_path": "start"}
    project.save()
    return project, model


def train(hone, project, *overrides):
    result = hone("run", project.spec, *overrides)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("variant", VARIANTS)
def test_twenty_steps_and_their_result(hone, tmp_path, variant):
    project, model = make_case(tmp_path, *VARIANTS[variant])
    rows = printed_rows(hone("data", project.spec, "--json"))
    held_out = printed_rows(hone("data", project.spec, "--json", f"data.path={tmp_path / 'eval.jsonl'}"))
    before = torch_loss(model, held_out).item()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE)
    expected = torch_losses(model, optimizer, rows)
    result = train(hone, project)
    losses = [step["loss"] for step in project.trace("step")]
    print(f"largest gap: {max(abs(a - b) for a, b in zip(losses, expected, strict=True)):.2g}")
    assert losses == pytest.approx(expected, abs=1e-4)
    assert losses[-1] < losses[0] - 0.1
    evaluations = [(line["step"], line["loss"]) for line in project.trace("eval")]
    assert evaluations == [
        (0, pytest.approx(before, abs=1e-4)),
        (STEPS, pytest.approx(torch_loss(model, held_out).item(), abs=1e-4)),
    ]
    assert ("vLLM" in result.stderr) == (variant not in ("full", "lora", "rslora"))

    # The lines that the run prints are a program that loads its result.
    program = {}
    exec(
        "import peft, transformers\n" + "\n".join(re.findall(r"^  (model = .*)", result.stderr, re.M)),
        program,
    )
    exported = hone("export", project.run, "--merged", tmp_path / "merged")
    assert exported.returncode == 0, exported.stderr
    merged = score(hone, tmp_path, tmp_path / "merged", SAMPLES)
    assert largest_gap(merged, load(tmp_path / "merged"), SAMPLES) < 1e-4
    assert largest_gap(merged, program["model"], SAMPLES) < 1e-4
    assert largest_gap(merged, model, SAMPLES) < 2e-3
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template is not None
    if variant != "full":
        adapted = score(hone, tmp_path, tmp_path / "model", SAMPLES, "--adapter", project.run / "adapter")
        assert largest_gap(adapted, program["model"], SAMPLES) < 1e-4


def test_loraplus(hone, tmp_path):
    project, model = make_case(tmp_path, "llama", {"use_dora": True})
    optimizer = create_loraplus_optimizer(model, torch.optim.AdamW, lr=RATE, loraplus_lr_ratio=4)
    expected = torch_losses(model, optimizer, printed_rows(hone("data", project.spec, "--json")))
    train(hone, project, "model.lora.loraplus_lr_ratio=4", "optim.weight_decay=0")
    assert [step["loss"] for step in project.trace("step")] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "lora",
    [
        {**EVERYTHING, "init": "gaussian"},
        {"target_modules": [r"layers\.1\..*_proj", "absent"], "exclude_modules": ["o_proj"], "dropout": 0.1},
    ],
)
def test_a_new_adapter_starts_as_the_base_and_is_what_peft_would_make(hone, tmp_path, lora):
    project, model = make_case(tmp_path, "llama-tied-biased", None)
    project.settings["model"]["lora"] = {"rank": 4, **lora}
    project.save()
    first_rows = printed_rows(hone("data", project.spec, "--json"))[:4]
    result = train(hone, project, "max_steps=1")  # whose rate is 0
    assert project.trace("step")[0]["loss"] == pytest.approx(torch_loss(model, first_rows).item(), abs=1e-5)

    ours = load_file(project.run / "adapter" / "adapter_model.safetensors")
    PeftModel.from_pretrained(model, project.run / "adapter").save_pretrained(tmp_path / "again")
    assert ours.keys() == load_file(tmp_path / "again" / "adapter_model.safetensors").keys()
    a = torch.cat([value.flatten() for name, value in ours.items() if "lora_A" in name])
    if "init" in lora:
        assert a.std().item() == pytest.approx(1 / 4, rel=0.05)
    else:
        assert len(ours) == 2 * 6
        assert "matches 'absent'" in result.stderr
        assert (
            json.loads((project.run / "adapter" / "adapter_config.json").read_text())["lora_dropout"] == 0.1
        )


def test_a_merge_reports_its_rounding(hone, tmp_path):
    project, _ = make_case(tmp_path, "llama", {})
    train(hone, project, "max_steps=4")
    result = hone("export", project.run, "--merged", tmp_path / "half", "--dtype", "bfloat16")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "half").dtype == torch.bfloat16
    largest = float(re.search(r"and (\S+) at most", result.stdout)[1])
    samples = [row["token_ids"] for row in printed_rows(hone("data", project.spec, "--json"))[:4]]
    adapted = score(hone, tmp_path, tmp_path / "model", samples, "--adapter", project.run / "adapter")
    assert largest == pytest.approx(largest_gap(adapted, load(tmp_path / "half"), samples), rel=0.02)
    assert_refused(hone("export", project.run, "--merged", tmp_path / "half"), "left alone")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["model.lora.target_modules=[query, 'c_.*']"], "no module of this model matches 'query' or 'c_.*'"),
        (["model.lora.target_modules=[q_proj, lm_head]"], "modules_to_save"),
        (["model.lora.target_modules=(q"], "regex"),
        (["model.lora.target_modules=q_proj", "model.lora.exclude_modules=q_proj"], "no module left"),
        (["model.lora.modules_to_save=classifier"], "lm_head"),
        (["model.lora.modules_to_save=q_proj", "model.quantization=nf4"], "4 bits"),
        (["optim.embedding_lr=1e-3"], "modules_to_save"),
        (["model.lora.adapter_path=start"], "model.lora.rank differs"),
        (["model.debug.num_layers=3"], "above the model's 2"),
        (["rollout.group_size=4"], "rollout.group_size does nothing with algorithm sft"),
        (["model.ac.mode=selective"], "model.ac.targets"),
    ],
)
def test_settings_that_cannot_apply_are_refused(hone, tmp_path, tiny_model, overrides, cause):
    project = Project(tmp_path, tiny_model).supervised()
    with_random_adapter(load(tiny_model)).save_pretrained(tmp_path / "start")
    assert_refused(hone("run", project.spec, *overrides, cwd=tmp_path), cause)
    assert not project.run.exists()
