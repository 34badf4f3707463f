"""Runs on images, through the real services."""

from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from e2e.test_training import MISMATCH_LIMIT, train
from PIL import Image
from support.pictures import encoded
from support.runs import Project, write_lines
from support.tiny_families import save_tiny_multimodal

COLOURS = {"r": (250, 10, 10), "b": (10, 10, 250)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_multimodal(tmp_path_factory.mktemp("tiny-vlm"))


@pytest.fixture
def project(tmp_path, model):
    """Only the image tells the answer."""
    project = Project(tmp_path, model)
    project.settings["model"] |= {"vlm": {}, "seq_len": 96}
    project.rows = []
    for i in range(16):
        name = list(COLOURS)[i % 2]
        Image.new("RGB", (16 + 8 * (i // 2 % 3), 16), COLOURS[name]).save(tmp_path / f"{i}.png")
        project.rows.append({"prompt": "Colour?", "answer": name, "image": f"{i}.png"})
    write_lines(project.data, project.rows)
    project.save()
    return project


def supervise(project):
    project.supervised()
    write_lines(project.data, project.rows)


def test_sft_learns_from_a_parquet_files_bytes_with_an_adapter_on_the_tower(hone, project):
    supervise(project)
    rows = [
        {**row, "image": {"bytes": (project.folder / row["image"]).read_bytes(), "path": "gone.png"}}
        for row in project.rows
    ]
    pq.write_table(pa.Table.from_pylist(rows), project.folder / "train.parquet")
    settings = ["model.lora.target_modules=[all-linear, qkv, linear_fc2]", "optim.lr=0.01", "max_steps=60"]
    data = project.folder / "train.parquet"
    train(
        hone,
        project,
        f"data.path={data}",
        f"eval.data.path={data}",
        "eval.max_tokens=2",
        "eval.rewards=[{type: exact}]",
        *settings,
    )
    assert project.trace("eval")[-1]["reward"] == 1
    assert len(list((project.run / "images").iterdir())) == 6


def test_rl_samples_and_trains_on_the_same_images(hone, project):
    train(hone, project, "max_steps=40", "placement=split", "rollout_transport.type=grpc")
    steps = project.trace("step")
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25
    assert max(step["mismatch_kl"] for step in steps) < MISMATCH_LIMIT


def test_episodes_keep_their_rows_image(hone, project):
    (project.folder / "asker.py").write_text(
        "class Asker:\n"
        "    def reset(self):\n"
        "        self.turns = 0\n"
        "    def step(self, reply):\n"
        "        self.turns += 1\n"
        "        return 'Sure?', float(sum(map(ord, reply)) % 5), self.turns == 2\n"
    )
    del project.settings["rewards"]
    project.settings["environments"] = [{"import_path": "asker.Asker", "data": project.settings.pop("data")}]
    project.save()
    train(hone, project)
    steps = project.trace("step")
    assert min(step["trained_tokens"] for step in steps) > 0
    assert max(step["mismatch_kl"] for step in steps) < MISMATCH_LIMIT


def test_a_missing_image_takes_only_its_own_sample_out_of_the_loss(hone, project):
    supervise(project)
    settings = ["max_steps=1", "data.shuffle=false"]
    (project.folder / "2.png").unlink()
    result = train(hone, project, *settings)
    (step,) = project.trace("step")
    assert step["metrics"]["missing_images"] == 1
    assert "1 of 16 images" in result.stderr

    refused = hone("run", project.spec, "--restart", "model.vlm.missing_image_policy=error")
    assert refused.returncode == 2
    assert "train.jsonl:3" in refused.stderr and "2.png" in refused.stderr

    write_lines(project.data, project.rows[:2] + project.rows[3:])
    train(hone, project, "--restart", "batch_size=3", *settings)
    (without,) = project.trace("step")
    assert (step["loss"], step["grad_norm"]) == pytest.approx((without["loss"], without["grad_norm"]))


def test_rows_with_no_image_at_all_are_warned_of(hone, project):
    write_lines(project.data, [{"prompt": "<image>Colour?", "file_name": "0.png"}])
    assert "no row has an image" in train(hone, project, "max_steps=1").stderr


def test_a_group_with_a_missing_image_teaches_nothing(hone, project):
    (project.folder / "1.png").unlink()
    project.settings["rewards"] = [{"type": "random"}]
    project.save()
    train(hone, project, "max_steps=1", "data.shuffle=false", "rollout.max_tokens=1", "loss.reference_kl=0.1")
    (step,) = project.trace("step")
    assert (step["metrics"]["missing_images"], step["trained_tokens"]) == (1, 3 * 16)


def test_damaged_pixels_end_the_run_with_the_files_name(hone, project):
    supervise(project)
    (project.folder / "1.png").write_bytes(encoded(Image.effect_noise((32, 32), 50))[:-200])
    result = hone("run", project.spec, "data.shuffle=false")
    assert result.returncode == 2
    assert "1.png: the image is damaged" in result.stderr
