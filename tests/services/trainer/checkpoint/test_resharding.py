"""What real ranks save, other numbers of ranks read. The files are read here with safetensors."""

import collections
import itertools
import json
import math
import random
import re
import resource
import shutil

import psutil
import pytest
import torch
from safetensors.torch import load_file
from support.fake_orchestrator import run_spec
from support.rank_groups import Run, group_of  # noqa: F401
from support.runs import DEVICE

# ruff: noqa: F811

OPTIMIZERS = ["adamw", "adamw_8bit", "adafactor", "muon", "lion", "sgd", "sign_sgd", "bf16"]
LORA = {"use_dora": True, "init": "LORA_INIT_RANDOM", "modules_to_save": ["lm_head"]}
TOP_K = {"compression": {"type": "COMPRESSION_TYPE_TOP_K", "ratio": 0.1}}
NUMBERS = itertools.count()


def train(run, *steps):
    for step in steps:
        draw = random.Random(step)
        rows = [draw.choices(range(5, 90), k=draw.randint(4, 20)) for _ in range(8)]
        run.train(step, [{"token_ids": ids, "ce_weights": [0] + [1] * (len(ids) - 1)} for ids in rows])


def save(run, parent, with_blocks=True):
    """Commits it as the orchestrator would. An earlier release wrote no `blocks`."""
    folder = parent / f"checkpoint-{next(NUMBERS)}"
    folder.mkdir()
    saved = run.ask(save_checkpoint={"shared_folder": str(folder)})
    assert not saved.error
    position = dict.fromkeys(["step", "cursor", "next_group_id", "schedule_origin", "data_origin"], 1)
    manifest = {"format_version": 1 + with_blocks, **position, "inputs": {}, "crc32c": dict(saved.checksums)}
    if with_blocks:
        manifest["blocks"] = {
            file: {"bytes": sums.bytes, "crc32c": "".join(f"{block:08x}" for block in sums.crc32c)}
            for file, sums in saved.blocks.items()
        }
    (folder / "checkpoint.json").write_text(json.dumps(manifest))
    return folder


def restore(run, folder, **more):
    run.ask(restore_training={"shared_folder": str(folder), "step": 2, **more})


def tensors(folder, pattern):
    """It also checks that each value is stored once."""
    pieces = collections.defaultdict(list)
    for path in folder.glob(f"{pattern}*safetensors"):
        for key, values in load_file(path).items():
            found = re.fullmatch(r"(.+)@(\d+)/([\dx]+)", key)
            name, begin, shape = (
                (found[1], int(found[2]), list(map(int, found[3].split("x"))))
                if found
                else (key, 0, values.shape)
            )
            pieces[name].append((begin, shape, values.flatten()))
    whole = {}
    for name, parts in pieces.items():
        begins, shapes, values = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
        assert [*begins, math.prod(shapes[0])] == [0, *itertools.accumulate(map(len, values))]
        whole[name] = torch.cat(values).view(shapes[0])
    assert whole
    return whole


def state(folder):
    return tensors(folder, "weights/") | tensors(folder, "optimizer")


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def spec_of(model, folder, optimizer="adamw", lora=None, gather=True, **parallel):
    spec = run_spec(model, folder, lora, algorithm="ALGORITHM_SFT", parallel=parallel)
    spec.update(ckpt={"skip_gather_master_weights": not gather}, max_micro_batch_tokens=64)
    if optimizer == "bf16":
        spec["model"]["optimization_dtype"] = "STORAGE_DTYPE_BFLOAT16"
    else:
        spec["optim"]["type"] = f"OPTIMIZER_TYPE_{optimizer.upper()}"
    return spec


@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_layout_reads_every_bit_that_any_other_wrote(group_of, tiny_model, tmp_path, optimizer, lora):
    def spec(**settings):
        return spec_of(tiny_model, tmp_path, optimizer, lora, **settings)

    with Run(group_of(4), spec(gather=False)) as run:
        train(run, 1, 2)
        folder = save(run, tmp_path)
        train(run, 3)
        left_alone = state(save(run, tmp_path))
    expected = state(folder)
    assert len(list(folder.glob("weights/masters.rank_?.safetensors"))) == 4

    # Each reads what the one before wrote, so the last reads the first release's format.
    for ranks, settings in [(2, {}), (4, {"dp_replicate": 2, "gather": False}), (1, {})]:
        with Run(group_of(ranks), spec(**settings)) as run:
            restore(run, folder)
            folder = save(run, tmp_path, with_blocks=ranks > 1)
        assert_same(state(folder), expected)
    with Run(group_of(4), spec()) as run:
        restore(run, folder)
        train(run, 3)
        resumed = state(save(run, tmp_path))
    if DEVICE == "cpu":  # a GPU's sums have no fixed order
        assert_same(resumed, left_alone)


def test_each_replica_keeps_its_residuals_and_other_layouts_their_sum(group_of, tiny_model, tmp_path):
    def residuals(folder, replicas):
        assert len({path.name.split(".")[0] for path in folder.glob("residuals/*")}) == replicas
        return [tensors(folder, f"residuals/replica_{i}.") for i in range(replicas)]

    def reloaded(folder, ranks, replicas, **request):
        with Run(group_of(ranks), spec_of(tiny_model, tmp_path, dp_replicate=replicas, **TOP_K)) as run:
            restore(run, folder, **request)
            return residuals(save(run, tmp_path), replicas)

    with Run(group_of(4), spec_of(tiny_model, tmp_path, dp_replicate=4, **TOP_K)) as run:
        train(run, 1, 2)
        folder = save(run, tmp_path)
    four = residuals(folder, 4)
    assert [path.name for path in folder.glob("optimizer*")] == ["optimizer.safetensors"]
    assert not torch.equal(four[0]["lm_head.weight"], four[1]["lm_head.weight"])
    assert_same(reloaded(folder, 4, 4), four)
    two = [{name: four[i][name] + four[i + 2][name] for name in four[0]} for i in range(2)]
    assert_same(reloaded(folder, 4, 2), two)
    assert not any(x.any() for part in reloaded(folder, 2, 2, skip_optimizer=True) for x in part.values())


def test_a_shard_that_is_damaged_once_it_was_chosen_is_not_trained_on(group_of, tiny_model, tmp_path):
    with Run(group_of(2), spec_of(tiny_model, tmp_path)) as run:
        train(run, 1, 2)
        folder = save(run, tmp_path)
    shard = folder / "optimizer.rank_1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-9] + b"bit rot!!")
    with Run(group_of(1), spec_of(tiny_model, tmp_path)) as run:
        run.ranks.send("a", run.attempt, restore_training={"shared_folder": str(folder), "step": 2})
        failure = run.ranks.next_event().failure
    assert failure.transient and f"{shard} is damaged" in failure.message


@pytest.mark.skipif(DEVICE != "cpu", reason="it limits the address space, of which CUDA reserves much")
def test_with_no_room_for_a_copy_the_first_rank_writes_as_it_gathers(group_of, tiny_model, tmp_path):
    config = shutil.copytree(tiny_model, tmp_path / "model") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "intermediate_size": 16384}))
    spec = spec_of(config.parent, tmp_path)
    spec["model"]["debug"] = {"random_init": True}
    first = psutil.Process(group_of(2).workers[0].process.pid)
    with Run(group_of(2), spec) as run:
        train(run, 1)
        # The copy would take 50 MB, and a tensor takes 4.
        before = first.rlimit(resource.RLIMIT_AS)
        first.rlimit(resource.RLIMIT_AS, (first.memory_info().vms + 30_000_000, before[1]))
        try:
            direct = save(run, tmp_path)
        finally:
            first.rlimit(resource.RLIMIT_AS, before)
        assert_same(state(direct), state(save(run, tmp_path)))
