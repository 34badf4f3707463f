"""Checkpoints: what is saved and kept, and how a run goes on from one."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from parity.oracles import largest_gap, load, score
from safetensors.torch import load_file
from support.runs import DEVICE, wait_until
from support.specs import assert_refused
from support.tiny_models import save_tiny_model

exact = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's sums have no fixed order")


def run(hone, project, *arguments):
    result = hone("run", project.spec, *arguments)
    assert result.returncode == 0, result.stderr
    return result


def weights(folder):
    return next(folder.glob("[am]*/*.safetensors")).read_bytes()


def history(project):
    keys = ("event", "step", "loss", "lr", "grad_norm", "tokens", "reward")
    return [[line.get(key) for key in keys] for line in project.trace()]


def left_alone(hone, project, *overrides):
    run(hone, project, *overrides)
    result = weights(project.run), history(project)
    shutil.rmtree(project.run)
    return result


def kill_one_process(hone_run, project, steps, rng):
    """Where the trace has that many steps already, it falls in the start-up."""
    wait_until(lambda: len(project.trace("step")) >= steps, "steps")
    with contextlib.suppress(psutil.NoSuchProcess):  # a fast machine may have finished
        victims = [hone_run.process, *hone_run.services().values()]
        time.sleep(rng.random() / 100)
        rng.choice(victims).kill()
    hone_run.wait()
    wait_until(lambda: not hone_run.leftovers(), "the services to end")


@exact
@pytest.mark.parametrize("kind", ["lora", "full", "rl"])
def test_a_run_killed_again_and_again_ends_with_the_same_bytes(hone, start, project, kind):
    if kind == "rl":
        project.settings["rewards"] = [{"type": "random"}]
    else:
        project.supervised(batch_size=5)
    project.settings["model"]["lora"] = (
        None if kind == "full" else {"rank": 4, "dropout": 0.1, "use_dora": True}
    )
    project.settings["optim"]["type"] = "adamw_8bit" if kind == "full" else "adamw"
    project.settings.update(
        max_steps=150,
        scheduler={"type": "cosine", "warmup_steps": 4},
        ckpt={"interval": 1 if kind == "lora" else 3},
        eval={"data": {"path": "eval.jsonl"}, "interval": 4},
    )
    project.save()
    expected = left_alone(hone, project)

    rng = random.Random(0)
    for steps in (1, 5, 12, 25, 40):
        kill_one_process(start("hone", "run", project.spec, "--max-restarts", "0"), project, steps, rng)
    run(hone, project)
    assert max(project.trace("run_start")[0]["resumed"]) > 0
    assert (weights(project.run), history(project)) == expected
    assert not list(project.run.glob("checkpoints/.*"))


def kill_all_after(start, project, steps, *arguments):
    """Returns the trace's steps, whose times show whether they were taken again."""
    hone_run = start("hone", "run", project.spec, *arguments)
    wait_until(lambda: len(project.trace("step")) >= steps, "steps")
    hone_run.services()
    hone_run.stop()
    wait_until(lambda: not hone_run.leftovers(), "the services to end")
    return project.trace("step")


def test_a_rerun_replays_what_no_checkpoint_holds_unless_the_spec_changed(hone, start, project):
    project.endless()
    project.settings["rollout"]["max_staleness"] = 2
    project.save()
    before = kill_all_after(start, project, 10)
    rollouts = project.rollouts("step_10")
    after = kill_all_after(start, project, len(before) + 3, "placement=split")
    assert after[: len(before)] == before
    assert project.rollouts("step_10") == rollouts
    assert f"replaying steps 1 to {len(before)}" in (project.run / "logs" / "orchestrator.log").read_text()

    run(hone, project, "--resume", "optim.lr=0.1", "max_steps=2")
    assert [step["lr"] for step in project.trace("step")] == [0.1, 0.1]
    assert (project.run / "steps.old-1" / "step_10.jsonl").exists()
    assert not (project.run / "batches").exists()


def test_batches_are_kept_back_to_the_oldest_checkpoint(start, project):
    project.endless()
    kill_all_after(start, project, 40, "ckpt.interval=5")
    kept = sorted(int(path.stem[5:]) for path in project.run.glob("batches/*.binpb"))
    assert kept == list(range(kept[0], kept[-1] + 1))
    assert 1 < kept[0] <= project.checkpoints()[-2] + 1


@exact
def test_a_recovery_does_not_go_back_or_skip_a_second_time(hone, start, project):
    project.supervised(max_steps=4, ckpt={"interval": 2})
    run(hone, project)
    shutil.copytree(project.run, project.folder / "four")
    going_back = ("--resume", "max_steps=200", "ckpt.resume_step=2", "ckpt.skip_optimizer=true")
    for interval in (20, 1000):  # with a later checkpoint, and with none
        expected = left_alone(hone, project, *going_back, f"ckpt.interval={interval}")
        shutil.copytree(project.folder / "four", project.run)
        hone_run = start("hone", "run", project.spec, *going_back, f"ckpt.interval={interval}")
        for name, steps in (("trainer", 25), ("orchestrator", 50)):
            wait_until(lambda steps=steps: len(project.trace("step")) >= steps, "steps")
            hone_run.services()[name].kill()
        assert hone_run.wait() == 0, hone_run.stderr()
        assert (weights(project.run), history(project)) == expected
        assert not (project.run / "steps.old-2").exists()
        shutil.rmtree(project.run)
        shutil.copytree(project.folder / "four", project.run)


def test_a_run_that_saves_only_weights_keeps_the_checkpoint_that_it_began_from(hone, start, project):
    project.supervised(max_steps=3, ckpt={"interval": 5, "weights_only": True})
    run(hone, project)
    hone_run = start("hone", "run", project.spec, "max_steps=1000000", "ckpt.skip_optimizer=true")
    wait_until(lambda: project.checkpoints()[-1] >= 15, "three checkpoints")
    hone_run.services()["trainer"].kill()
    wait_until(lambda: "the replay of steps 4 to" in hone_run.stderr(), "the replay")
    project.wait_for_steps(5)


def test_a_supervised_orchestrator_outlives_sigterm_and_refuses_another_spec(start, project):
    project.endless()
    orchestrator = start("hone-orchestrator", "--spec", project.spec, "--recover")
    address = wait_until(orchestrator.out.read_text, "the address").strip()
    again = ("hone-orchestrator", "--spec", project.spec, "--recover", "--listen", address)
    start("hone-worker", "--orchestrator", address)
    for _ in range(2):
        project.wait_for_steps(3)
        orchestrator.process.terminate()
        assert orchestrator.wait() == 0
        assert project.checkpoints()[-1] == len(project.trace("step"))
        assert not project.trace("run_finish")
        orchestrator = start(*again)
    orchestrator.stop()
    project.settings["seed"] = 7
    project.save()
    changed = start(*again)
    assert changed.wait() == 2
    assert "the spec has changed" in changed.stderr()


@exact
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_saves_a_checkpoint(hone, start, project, stop):
    project.supervised(max_steps=400)
    expected = left_alone(hone, project)
    hone_run = start("hone", "run", project.spec)
    project.wait_for_steps(2)
    hone_run.process.send_signal(stop)
    assert hone_run.wait() == 1
    assert project.checkpoints() == [len(project.trace("step"))]
    assert "run it again" in hone_run.stderr()
    run(hone, project)
    assert (weights(project.run), history(project)) == expected


@exact
@pytest.mark.parametrize("algorithm", ["sft", "grpo"])
def test_more_epochs_or_steps_extend_a_run(hone, project, algorithm):
    if algorithm == "sft":
        project.supervised(batch_size=7)
    expected = left_alone(hone, project, "max_steps=null", "epochs=2")
    assert len(expected[1]) == 2 + (8 if algorithm == "sft" else 12)
    run(hone, project)
    run(hone, project, "max_steps=null", "epochs=1")
    run(hone, project, "max_steps=null", "epochs=2")
    assert (weights(project.run), history(project)) == expected
    assert "already finished" in run(hone, project, "max_steps=null", "epochs=2").stderr
    assert_refused(hone("run", project.spec, "max_steps=null", "epochs=1"), "epochs: 2 -> 1")


def test_what_is_kept(hone, project):
    # The rate is so high that the held-out loss is not least at the end.
    project.supervised(max_steps=14, optim={"lr": 0.3}, eval={"data": {"path": "eval.jsonl"}, "interval": 1})
    run(hone, project, "ckpt.interval=3", "ckpt.keep_interval=5", "ckpt.weights.save_merged=true")
    best = min(project.trace("eval")[1:], key=lambda line: line["loss"])["step"]
    assert {5, 10, 14, best} <= set(project.checkpoints())
    assert len(project.checkpoints()) <= 5
    assert (project.run / "merged" / "model.safetensors").exists()

    result = hone("export", project.run, "--adapter", project.folder / "best", "--step", "best")
    assert result.returncode == 0, result.stderr
    saved = project.run / "checkpoints" / f"step_{best}"
    assert {path.name: path.read_bytes() for path in (project.folder / "best").iterdir()} == {
        path.name: path.read_bytes() for path in (saved / "weights").iterdir()
    }
    assert json.loads((saved / "checkpoint.json").read_text())["format_version"] == 1
    assert_refused(hone("export", project.run, "--adapter", project.folder / "x", "--step", "99"), "10, ")


@exact
def test_a_damaged_checkpoint_gives_way_to_the_one_before(hone, project):
    project.supervised(max_steps=8, ckpt={"interval": 2})
    expected = left_alone(hone, project)
    run(hone, project, "max_steps=6")

    def damage(step):
        file = project.run / "checkpoints" / f"step_{step}" / "optimizer.safetensors"
        file.write_bytes(file.read_bytes()[:-9] + b"bit rot!!")

    damage(6)
    assert "is damaged" in run(hone, project).stderr
    assert (weights(project.run), history(project)) == expected
    damage(6), damage(8)
    assert_refused(hone("run", project.spec, "max_steps=9"), "no whole checkpoint", "--restart")


def test_going_back_keeps_what_came_after(hone, project):
    project.settings.update(max_steps=6, ckpt={"interval": 2, "keep_last": 3}, token_export=True)
    project.save()
    run(hone, project)
    before = weights(project.run)
    assert_refused(hone("run", project.spec, "ckpt.resume_step=3"), "only the steps 2, 4, 6")
    assert_refused(hone("run", project.spec, "ckpt.resume_step=2", "optim.lr=0.1"), "--resume")
    assert_refused(
        hone("run", project.spec, "--resume", "max_steps=7", "model.lora.rank=2"), "another model.lora.rank"
    )
    run(hone, project, "--resume", "ckpt.resume_step=2", "optim.lr=0.1")
    assert [step["lr"] for step in project.trace("step")] == [0.002] * 2 + [0.1] * 4
    assert weights(project.run / "steps.old-1") == before != weights(project.run)
    assert (project.run / "steps.old-1" / "step_6.jsonl").exists()
    assert sorted(path.parent.name for path in project.run.glob("steps.old-1/*/rank_0.jsonl")) == [
        f"step_{step}" for step in (3, 4, 5, 6)
    ]
    assert (project.run / "checkpoints" / "step_6.old-1").exists()


@exact
def test_each_skip_starts_one_thing_again(hone, project):
    project.supervised(max_steps=4, scheduler={"warmup_steps": 2}, ckpt={"output_dir": "saved"})
    run(hone, project)
    shutil.copytree(project.folder / "saved", project.folder / "four")

    def go_on(skip):
        """From the checkpoints alone, as on another machine."""
        shutil.rmtree(project.run), shutil.rmtree(project.folder / "saved")
        shutil.copytree(project.folder / "four", project.folder / "saved")
        run(hone, project, "max_steps=6", f"ckpt.{skip}=true")
        return {key: [step[key] for step in project.trace("step")] for key in ("step", "lr", "epoch", "loss")}

    plain = go_on("enabled")
    assert (plain["step"], plain["lr"], plain["epoch"]) == ([5, 6], [0.002] * 2, [5 / 6, 1])
    assert go_on("skip_scheduler")["lr"] == [0, 0.001]
    assert go_on("skip_dataloader")["epoch"] == [1 / 6, 2 / 6]
    fresh = go_on("skip_optimizer")["loss"]
    assert fresh[0] == plain["loss"][0] and fresh[1] != plain["loss"][1]
    recounted = go_on("skip_progress")
    assert (recounted["step"], recounted["loss"][:2]) == ([1, 2, 3, 4, 5, 6], plain["loss"])


def test_smaller_checkpoints(hone, project):
    project.supervised(ckpt={"weights_only": True, "skip_gather_master_weights": True})
    project.settings["model"].update(lora=None, debug={"num_layers": 1}, optimization_dtype="bfloat16")
    project.save()
    run(hone, project)
    files = [path.name for path in project.run.glob("checkpoints/step_3/**/*.safetensors")]
    assert files == ["masters.safetensors"]
    assert (
        hone("export", project.run, "--merged", project.folder / "merged", "--dtype", "bfloat16").returncode
        == 0
    )
    assert (project.folder / "merged" / "model.safetensors").read_bytes() == weights(project.run)
    assert not any("layers.1" in name for name in load_file(project.folder / "merged" / "model.safetensors"))
    assert_refused(hone("run", project.spec, "max_steps=4"), "ckpt.skip_optimizer=true")
    run(hone, project, "max_steps=4", "ckpt.skip_optimizer=true")


def test_with_no_checkpoint_the_result_is_never_overwritten(hone, project):
    project.supervised(ckpt={"enabled": False})
    run(hone, project)
    assert not (project.run / "checkpoints").exists()
    assert_refused(hone("run", project.spec, "max_steps=4"), "no checkpoint")
    assert hone("export", project.run, "--merged", project.folder / "merged").returncode == 0


def test_a_checkpoint_that_cannot_be_written_stops_nothing(start, project):
    project.supervised(max_steps=300, ckpt={"interval": 100})
    hone_run = start("hone", "run", project.spec)
    wait_until((project.run / "training_trace.jsonl").exists, "the trace")
    (project.run / "checkpoints" / "step_200").mkdir(parents=True)
    (project.run / "checkpoints" / "step_200" / "in the way").touch()
    assert hone_run.wait() == 0
    assert "the checkpoint of step 200 was not saved" in hone_run.stderr()
    assert (project.run / "checkpoints" / "step_100" / "checkpoint.json").exists()


def test_a_run_that_diverges_fails_and_keeps_its_checkpoints(hone, project):
    project.supervised(ckpt={"interval": 1, "keep_last": 3})
    run(hone, project)
    good = weights(project.run)
    result = hone("run", project.spec, "--resume", "optim.lr=1e20", "max_steps=30")
    assert result.returncode == 1
    assert "diverged" in result.stderr
    assert 3 in project.checkpoints()
    assert weights(project.run) == good


def test_going_on_with_other_batches_or_data_keeps_a_rate(hone, project):
    project.supervised(max_steps=None, epochs=2, scheduler={"type": "linear"}, ckpt={"keep_interval": 6})
    project.settings["eval"] = {"data": {"path": "eval.jsonl"}}
    project.save()
    run(hone, project)
    run(hone, project, "--resume", "ckpt.resume_step=6", "batch_size=8")
    assert [step["lr"] for step in project.trace("step")[6:]] == pytest.approx(
        [0.002 * n / 9 for n in (3, 2, 1)]
    )

    other = [
        f"data.path={project.folder / 'eval.jsonl'}",
        f"eval.data.path={project.data}",
        "ckpt.keep_interval=null",
    ]
    assert "first epoch" in run(hone, project, "--resume", "ckpt.interval=1", *other).stderr
    assert [step["lr"] > 0 for step in project.trace("step")[9:]] == [True] * 4
    assert [line["step"] for line in project.trace("eval")] == [13]
    assert project.checkpoints() == [6, 12, 13]


def test_checkpoints_elsewhere_belong_to_one_run(hone, project):
    project.supervised()
    saved = f"ckpt.output_dir={project.folder / 'saved'}"
    run(hone, project, saved)
    first = weights(project.run)
    for flags in ([], ["--restart"]):
        result = hone("run", project.spec, saved, f"output_dir={project.folder / 'b'}", "max_steps=5", *flags)
        assert_refused(result, "holds the checkpoints of the run in")
    assert_refused(hone("run", project.spec, "max_steps=5"), "set ckpt.output_dir as it was")
    assert_refused(
        hone("run", project.spec, f"ckpt.output_dir={project.run / 'adapter'}"), "a folder of its own"
    )

    run(hone, project, saved, "--restart", "optim.lr=0.1")
    assert hone("export", project.folder / "out.old-1", "--adapter", project.folder / "old").returncode == 0
    assert (project.folder / "old" / "adapter_model.safetensors").read_bytes() == first


def test_a_model_that_changed_or_moved(hone, project):
    model = save_tiny_model(project.folder / "base")
    project.supervised(model={"name": "base", "quantization": "nf4", "lora": {}})
    run(hone, project)
    (project.run / "adapter" / "README.md").write_text("mine")
    assert hone("export", project.run, "--merged", project.run / "merged").returncode == 0
    run(hone, project, "max_steps=4")
    assert (project.run / "adapter" / "README.md").read_text() == "mine"
    assert (project.run / "merged" / "config.json").exists()

    model.rename(project.folder / "moved")
    save_tiny_model(model, initializer_range=0.05)
    assert_refused(hone("run", project.spec, "max_steps=5"), "model.name: the file's contents changed")
    save_tiny_model(model, intermediate_size=64)
    assert_refused(hone("run", project.spec, "max_steps=5", "--resume"), "other names or sizes")

    (project.run / "checkpoints" / "step_4" / "optimizer.safetensors").unlink()
    result = hone(
        "export", project.run, "--merged", project.folder / "whole", "--model", project.folder / "moved"
    )
    assert result.returncode == 0, result.stderr
    samples = [list(range(5, 40))]
    flags = ["--adapter", project.run / "adapter", "--quantization", "nf4"]
    adapted = score(hone, project.folder, project.folder / "moved", samples, *flags)
    assert largest_gap(adapted, load(project.folder / "whole"), samples) < 1e-4


def test_a_result_that_cannot_be_written_fails_at_once(bin_dir, project):
    project.supervised(model={"name": project.settings["model"]["name"], "lora": {"rank": 256}})
    command = [
        "bash",
        "-c",
        'ulimit -f 600; trap "" XFSZ; exec "$0" run "$1"',
        bin_dir / "hone",
        project.spec,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "File too large" in result.stderr
