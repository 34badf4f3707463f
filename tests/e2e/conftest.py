import pytest
from support.runs import Background, Project


@pytest.fixture
def project(tmp_path, tiny_model):
    return Project(tmp_path, tiny_model)


@pytest.fixture
def start(bin_dir, tmp_path):
    started = []

    def start_program(program, *args, env=None):
        stem = tmp_path / f"{program}-{len(started)}"
        started.append(Background([bin_dir / program, *args], stem, env or {}))
        return started[-1]

    yield start_program
    for program in started:
        program.stop()


@pytest.fixture
def launch(start, project):
    def launch_run(*overrides):
        project.endless()
        run = start("hone", "run", project.spec, *overrides)
        project.wait_for_steps(2)
        return run, run.services()

    return launch_run
