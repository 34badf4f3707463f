"""hone submit, runs, watch, cancel and fetch, with a real orchestrator and worker."""

import json
import re
import shutil
import subprocess

import pytest
from hone import Client, Error
from support.runs import Project, wait_until
from support.service import Service, sft_spec
from support.specs import assert_refused, printed_rows


@pytest.fixture
def service(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model, "--allow-code") as started:
        yield started


@pytest.fixture
def project(service):
    (service.folder / "laptop").mkdir()
    return Project(service.folder / "laptop", service.root / "model")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_spec_trains_as_it_does_under_hone_run(service, project):
    write_files(
        project.folder,
        {
            "mine.py": "import os, helpers.text as t\n"
            "def reward(completions): return [t.score(str(c)) for c in completions]\n",
            "helpers/__init__.py": "",
            "helpers/text.py": "from pathlib import Path\nfrom scale import SCALE\n"
            "GOOD = Path(__file__).with_name('good.txt').read_text()\n"
            "def score(text): return SCALE * sum(c in GOOD for c in text)\n",
            "helpers/good.txt": "0123456789",
            "scale.py": "SCALE = 2\n",
            "private.py": "unrelated = 'private'\n",
            "shards/train/a.jsonl": project.data.read_text(),
        },
    )
    project.settings["rewards"] = [{"type": "python", "import_path": "mine.reward"}]
    project.settings["data"]["path"] = "shards"
    project.save()
    arguments = [project.spec, "eval.data.path=laptop/eval.jsonl"]
    assert service.hone("run", *arguments, cwd=service.folder).returncode == 0
    service.worker()
    submitted = service.hone("submit", *arguments, "--watch", cwd=service.folder)
    assert submitted.returncode == 0, submitted.stderr
    for phrase in ["left out output_dir", "mine.py, scale.py", "eval.jsonl", "step 3/3", "eval at step 3"]:
        assert phrase in submitted.stderr
    assert list(service.state.rglob("private.py")) == []
    run_id, copy = submitted.stdout.strip(), service.folder / "copy"
    assert run_id.startswith("digits")
    rewards = [line["reward"] for line in service.trace(run_id, "step")]
    assert rewards == pytest.approx([line["reward"] for line in project.trace("step")]) and any(rewards)

    [first] = printed_rows(service.hone("fetch", run_id, copy, "--json"))
    assert {"adapter/adapter_model.safetensors", "spec.yaml", "training_trace.jsonl"} <= {*first["fetched"]}
    assert not (copy / "checkpoints").exists() and not (copy / "rollouts").exists()
    [second] = printed_rows(service.hone("fetch", run_id, copy, "--all", "--json"))
    assert second["unchanged"] == first["fetched"] and "rollouts/step_1.jsonl" in second["fetched"]
    for name in first["fetched"] + second["fetched"]:
        assert (copy / name).read_bytes() == (service.run_folder(run_id) / name).read_bytes()
    assert service.hone("export", copy, "--merged", service.folder / "merged").returncode == 0
    onward = service.hone("submit", project.spec, f"model.lora.adapter_path={copy}/adapter", "--watch")
    assert onward.returncode == 0, onward.stderr


def test_paths_are_named_relative_to_a_copy_of_the_data_root(service, project):
    mirror = shutil.copytree(service.root, service.folder / "mirror")
    paths = [f"model.name={mirror}/model", f"data.path={mirror}/prompts.jsonl"]
    assert_refused(service.hone("submit", project.spec, paths[0]), "--data-root", "outside")
    shutil.rmtree(service.state / "uploads")
    assert service.hone("submit", project.spec, *paths, "--data-root", mirror, "--id", "a").stdout == "a\n"
    as_written = ["model.name=./model", "data.path=prompts.jsonl", "--id", "b"]
    assert service.hone("submit", project.spec, *as_written, cwd=project.folder).stdout == "b\n"
    assert not (service.state / "uploads").exists()
    assert_refused(service.hone("submit", project.spec, "--id", "a"))
    assert_refused(service.hone("submit", project.spec, "optim.lr=fast"), "optim.lr")
    assert [run["name"] for run in printed_rows(service.hone("runs", "--json"))] == ["runs/b", "runs/a"]
    assert re.fullmatch(r"ID +STATE.*\nb +(queued|starting) .*\n", service.hone("runs", "--limit", 1).stdout)


def test_watchers_miss_no_step_across_a_restart(service):
    run = service.client.submit(sft_spec(max_steps=100_000, ckpt={"interval": 20}))
    service.worker()
    plain, as_json = service.start("hone", "watch", run.id), service.start("hone", "watch", run.id, "--json")
    wait_until(lambda: "step 5/" in plain.stderr() and as_json.out.read_text(), "both watchers")
    steps, goal = [0], None
    for change in service.client.watch(run, timeout=120):
        if change.step != steps[-1]:
            steps.append(change.step)
        if goal is None and change.step > 30:
            service.restart()
            goal = len(service.trace(run, "step")) + 5
        elif change.step == goal:
            assert service.hone("cancel", run.id).returncode == 0
    assert change.state == "cancelled" and steps == list(range(change.step + 1))
    assert plain.wait() == as_json.wait() == 1
    assert re.findall(r"^step (\d+)/", plain.stderr(), re.MULTILINE) == [str(step) for step in steps[1:]]
    assert "trying again" in plain.stderr() and f"cancelled after step {change.step}" in plain.stderr()
    printed = [json.loads(line).get("last_step") for line in as_json.out.read_text().splitlines()]
    losses = {line["step"]: line["loss"] for line in printed if line}
    assert losses == {line["step"]: line["loss"] for line in service.trace(run, "step")}


def test_the_exit_status_tells_how_it_ended(service):
    (service.root / "bad.jsonl").write_text("{not json\n")
    bad = service.client.submit(sft_spec(), {"data.path": "bad.jsonl"})
    worker = service.worker()
    assert_refused(service.hone("watch", bad.id), "bad.jsonl")
    assert_refused(service.hone("watch", "absent"), "absent")
    assert_refused(service.hone("runs", env={"HONE_ORCHESTRATOR": ""}), "HONE_ORCHESTRATOR")
    worker.stop()
    waiting = service.client.submit(sft_spec())
    with pytest.raises(TimeoutError):
        service.client.wait(waiting, timeout=0.2)
    watcher = service.start("hone", "watch", waiting.id, "--retry-seconds", 0.5)
    wait_until(lambda: "waiting for" in watcher.stderr(), "the watcher")
    service.orchestrator.stop()
    assert watcher.wait() == 1 and service.address in watcher.stderr()


def test_clients_over_tls(bin_dir, tmp_path, tiny_model):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt"
    command = f"openssl req -x509 {key} -subj /CN=hone -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    flags = ["--tls-cert", tmp_path / "crt", "--tls-key", tmp_path / "key"]
    with Service(bin_dir, tmp_path, tiny_model, *flags, env={"HONE_TOKEN": "s3cret"}) as service:
        run = Client(service.address, token="s3cret", tls_ca=tmp_path / "crt").submit(sft_spec())
        assert run.id in service.hone("runs", "--tls-ca", tmp_path / "crt").stdout
        assert service.hone("runs", "--retry-seconds", 0).returncode == 1
        with pytest.raises(Error, match="UNAUTHENTICATED"):
            Client(service.address, token="", tls_ca=tmp_path / "crt").get(run)
