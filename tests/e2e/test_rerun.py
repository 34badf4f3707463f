"""An existing run folder is never overwritten."""

import pytest


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_running_a_finished_run_again(hone, project):
    first = hone("run", project.spec)
    assert first.returncode == 0, first.stderr
    before = contents(project.run)

    same = hone("run", project.spec, "log.level=debug")
    assert (same.returncode, same.stdout) == (0, first.stdout)
    assert "already finished" in same.stderr

    changed = hone("run", project.spec, "optim.lr=0.5")
    assert changed.returncode == 2
    assert "optim.lr: 0.002 -> 0.5" in changed.stderr
    assert "another output_dir=" in changed.stderr
    assert "--restart" in changed.stderr

    with project.data.open("a") as data:
        data.write('{"prompt": "one more"}\n')
    new_data = hone("run", project.spec)
    assert new_data.returncode == 2
    assert "data.path: the file's contents changed" in new_data.stderr

    assert hone("run", project.spec, "--restart", "data.prompt_column=absent").returncode == 2
    own_input = hone("run", project.spec, "--restart", f"tokenizer.name={project.run / 'adapter'}")
    assert own_input.returncode == 2
    assert "which this run reads" in own_input.stderr
    assert contents(project.run) == before

    assert hone("run", project.spec, "--restart", "max_steps=1").returncode == 0
    assert contents(project.folder / "out.old-1") == before
    assert len(project.trace("step")) == 1


def test_another_name_is_offered_when_it_chooses_the_folder(hone, project):
    assert hone("run", project.spec, "output_dir=null", "max_steps=1", cwd=project.folder).returncode == 0
    assert (
        "another name=" in hone("run", project.spec, "output_dir=null", "seed=1", cwd=project.folder).stderr
    )


@pytest.mark.parametrize("flags", [[], ["--restart"]])
def test_someone_elses_folder_is_left_alone(hone, project, flags):
    (project.run / "logs").mkdir(parents=True)
    (project.run / "spec.yaml").write_text("mine")
    before = contents(project.folder)
    result = hone("run", project.spec, *flags)
    assert result.returncode == 2
    assert "not a hone run" in result.stderr
    assert contents(project.folder) == before


def test_a_folder_in_use_is_locked(hone, start, project):
    project.endless()
    start("hone", "run", project.spec)
    project.wait_for_steps(1)
    for flags in ([], ["--restart"]):
        result = hone("run", project.spec, *flags)
        assert result.returncode == 2
        assert "in use" in result.stderr
    project.wait_for_steps(1)
