"""The commands and the Python client, against an orchestrator that breaks off or lies."""

import pytest
from hone import Client, Error
from support.fake_run_service import FakeRunService

WEIGHTS = "adapter/weights"


@pytest.fixture
def fake():
    orchestrator = FakeRunService()
    yield orchestrator
    orchestrator.server.stop(0).wait()


@pytest.fixture(params=["command", "python"])
def fetch(request, hone, fake, tmp_path):
    """Returns the error, or "" for none."""

    def by_command(retry_seconds=30):
        flags = ["--orchestrator", fake.address, "--retry-seconds", retry_seconds]
        done = hone("fetch", "a", tmp_path / "copy", *flags)
        return done.stderr if done.returncode != 0 else ""

    def by_python(retry_seconds=30):
        try:
            with Client(fake.address, retry_seconds=retry_seconds) as client:
                client.fetch("a", tmp_path / "copy")
        except (Error, FileExistsError) as error:
            return str(error)
        return ""

    return by_command if request.param == "command" else by_python


def test_a_fetch_goes_on_where_it_broke_off(fetch, fake, tmp_path):
    del fake.files["spec.yaml"]
    fake.cuts = [50, 20]
    assert fake.address in fetch(retry_seconds=0)
    assert not (tmp_path / "copy" / WEIGHTS).exists()
    assert fetch() == fetch() == ""
    assert fake.downloads == [(WEIGHTS, 0), (WEIGHTS, 50), (WEIGHTS, 70)]
    assert (tmp_path / "copy" / WEIGHTS).read_bytes() == fake.files[WEIGHTS]


def test_two_versions_of_a_file_are_never_joined(fetch, fake, tmp_path):
    del fake.files["spec.yaml"]
    fake.cuts = [50]
    assert fetch(retry_seconds=0)
    fake.listed, fake.files = fake.files, {WEIGHTS: b"new" * 100}
    assert fetch() == ""
    assert (tmp_path / "copy" / WEIGHTS).read_bytes() == b"new" * 100
    assert list(tmp_path.rglob("*.part")) == []


@pytest.mark.parametrize(
    "path", ["../escaped", "adapter/../../escaped", "{}/escaped", ".hone-fetch/run", "a\0"]
)
def test_a_fetch_writes_only_in_its_folder(fetch, fake, tmp_path, path):
    fake.files[path.format(tmp_path)] = b"x"
    assert "not a file of the run" in fetch()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("length", [100, 300])
def test_a_file_of_the_wrong_length_is_not_kept(fetch, fake, tmp_path, length):
    fake.listed = {WEIGHTS: fake.files[WEIGHTS].ljust(length)[:length]}
    assert "the orchestrator said" in fetch()
    assert not (tmp_path / "copy" / WEIGHTS).exists()


def test_a_fetch_leaves_other_files_and_links_alone(fetch, fake, tmp_path):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "spec.yaml").write_text("mine")
    assert "neither empty" in fetch()
    assert (tmp_path / "copy" / "spec.yaml").read_text() == "mine"
    (tmp_path / "copy" / "spec.yaml").unlink()
    assert fetch() == ""
    (tmp_path / "copy" / "model").symlink_to(tmp_path)
    fake.files["model/escaped"] = b"x"
    assert "link" in fetch()
    assert not (tmp_path / "escaped").exists()


def test_a_submission_is_sent_again_with_one_request_id(hone, fake, tmp_path):
    (tmp_path / "a.yaml").write_text("model: {name: org/a}\ndata: {path: org/rows}\nalgorithm: sft\n")
    fake.lost_replies = 2
    assert hone("submit", tmp_path / "a.yaml", "--orchestrator", fake.address).stdout == "a\n"
    fake.lost_replies = 5
    assert Client(fake.address, retry_seconds=30).submit(tmp_path / "a.yaml").id == "a"
    first, second = fake.submissions[::3]
    assert fake.submissions == [first] * 3 + [second] * 3 and "" != first != second
    fake.lost_replies = 7
    lost = hone("submit", tmp_path / "a.yaml", "--orchestrator", fake.address, "--retry-seconds", 0)
    assert lost.returncode == 1 and f"--request-id {fake.submissions[-1]}" in lost.stderr


def test_the_orchestrators_text_stays_text(hone, fake):
    listed = hone("runs", env={"HONE_ORCHESTRATOR": fake.address}).stdout
    assert "\x1b" not in listed and listed.count(r"\x1b[2J") == 2
