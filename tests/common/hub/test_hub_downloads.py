import fcntl
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from support.fake_hub import REPOSITORY, FakeHub, etag
from support.specs import assert_refused, printed_rows, write_jsonl, write_spec

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(tiny_model, tmp_path):
    server = FakeHub(tiny_model, tmp_path / "home" / "hub")
    yield server
    server.close()


@pytest.fixture
def score(hone, hub, tmp_path):
    samples = write_jsonl(tmp_path / "samples.jsonl", [{"text": "abc"}])
    return lambda name=REPOSITORY, **env: hone("score", name, samples, env={**hub.env, **env})


@pytest.fixture
def data(hone, hub, tmp_path):
    spec = write_spec(tmp_path, REPOSITORY)
    return lambda *overrides, **env: hone("data", spec, "--json", *overrides, env={**hub.env, **env})


def cached(hub, name):
    path = hf_hub_download(REPOSITORY, name, cache_dir=hub.cache, local_files_only=True)
    return Path(path).read_bytes()


def test_huggingface_hub_reads_what_hone_downloaded(hub, score):
    assert len(printed_rows(score())[0]["logprobs"]) == 2
    assert {name: cached(hub, name) for name in hub.files} == hub.files
    report = scan_cache_dir(hub.cache)
    assert not report.warnings
    assert [set(repo.refs) for repo in report.repos] == [{"main"}]


def test_hone_reads_what_huggingface_hub_downloaded(hub, score):
    for name in hub.files:
        hf_hub_download(REPOSITORY, name, cache_dir=hub.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert printed_rows(score(HF_HUB_OFFLINE="1"))
    assert not hub.requests
    assert printed_rows(score())
    assert len(hub.requests) == 1


def test_a_cached_commit_needs_no_request(hub, data):
    assert printed_rows(data())
    assert not hub.weight_downloads()
    hub.requests.clear()
    assert printed_rows(data(f"model.revision={hub.commit}"))
    assert not hub.requests


def test_a_moved_branch_is_followed_and_unchanged_files_are_reused(hub, data):
    before = printed_rows(data())
    hub.commit = "b" * 40
    hub.files["chat_template.jinja"] = b"{{ messages[0].content }}"
    hub.requests.clear()
    assert printed_rows(data()) != before
    fetched = {Path(path).name for verb, path, _ in hub.requests if verb == "GET"}
    assert fetched == {"main", "chat_template.jinja"}


def test_revisions(data):
    assert printed_rows(data("model.revision=refs/pr/1"))
    assert printed_rows(data("model.revision=refs/pr/1", HF_HUB_OFFLINE="true"))
    assert_refused(data("model.revision=v9"), "no such revision", "v9")
    assert_refused(data("model.revision=../x"), "not a branch")


@pytest.mark.parametrize("ignore_ranges", [False, True])
def test_a_dropped_download_goes_on(hub, score, ignore_ranges):
    hub.cuts, hub.ignore_ranges = [1000, 2000], ignore_ranges
    assert printed_rows(score())
    ranges = [headers["Range"] for headers in hub.weight_downloads()]
    assert ranges == [None, "bytes=1000-", "bytes=2000-" if ignore_ranges else "bytes=3000-"]
    assert cached(hub, WEIGHTS) == hub.files[WEIGHTS]


def test_the_next_command_resumes_a_failed_download(hub, score):
    hub.cuts = [5000, 0, 0, 0]
    failed = score()
    assert failed.returncode == 1
    assert hub.url in failed.stderr
    assert printed_rows(score())
    assert hub.weight_downloads()[-1]["Range"] == "bytes=5000-"


def test_a_corrupt_download_never_enters_the_cache(hub, score):
    hub.corrupt = True
    result = score()
    assert result.returncode == 1
    assert "does not match its hash" in result.stderr
    assert not [*hub.cache.rglob(WEIGHTS), *hub.cache.rglob("*.incomplete")]


def test_processes_share_one_download(hub, score):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: printed_rows(score()), range(3)))
    assert results[0] == results[1] == results[2]
    assert len(hub.weight_downloads()) == 1


def test_a_lock_whose_holder_is_stuck_is_named(hub, score):
    lock = hub.cache / ".locks" / "models--org--tiny" / f"{etag(WEIGHTS, hub.files[WEIGHTS])}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        result = score(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert result.returncode == 1
    assert str(lock) in result.stderr


def test_the_token_goes_to_the_hub_alone(hub, score):
    hub.token = "made-up-token"
    assert_refused(score(), "gated", "HF_TOKEN")
    result = score(HF_TOKEN=hub.token)
    assert printed_rows(result)
    assert hub.token not in result.stderr
    assert [headers["Authorization"] for headers in hub.weight_downloads()] == [None]


def test_the_token_of_a_login_is_used(hub, data):
    hub.token = "made-up-token"
    hub.cache.parent.mkdir()
    (hub.cache.parent / "token").write_text(hub.token + "\n")
    assert printed_rows(data())


def test_a_silent_hub_neither_delays_a_cached_model_nor_hangs(hub, data):
    hub.silent = True
    failed = data(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert failed.returncode == 1
    assert hub.url in failed.stderr
    hub.silent = False
    expected = printed_rows(data())
    hub.silent = True
    started = time.monotonic()
    result = data(HF_HUB_DOWNLOAD_TIMEOUT="60")
    assert time.monotonic() - started < 10
    assert printed_rows(result) == expected
    assert "cached copy" in result.stderr


def test_names_that_give_no_model(hub, score):
    assert_refused(score("org/other"), "no such model", "org/other")
    assert_refused(score("./org/tiny"), "no folder")
    assert_refused(score(HF_HUB_OFFLINE="1"), "HF_HUB_OFFLINE")
    hub.files["pytorch_model.bin"] = hub.files.pop(WEIGHTS)
    assert_refused(score(), "pickle")


def test_shards_follow_the_index_and_stay_in_the_folder(hub, score, tmp_path):
    from support.tiny_models import save_tiny_model

    whole = printed_rows(score())
    folder = save_tiny_model(tmp_path / "sharded", max_shard_size="100KB")
    hub.files, hub.commit = {path.name: path.read_bytes() for path in folder.iterdir()}, "b" * 40
    assert WEIGHTS not in hub.files
    assert printed_rows(score()) == whole

    hub.commit = "c" * 40
    hub.files[f"{WEIGHTS}.index.json"] = json.dumps({"weight_map": {"w": "../x.safetensors"}}).encode()
    assert_refused(score(), "same folder")


def test_an_etag_that_is_a_path_is_refused(hub, data):
    hub.etag = "../outside"
    result = data()
    assert result.returncode == 1
    assert "no usable etag" in result.stderr


def test_bad_data_is_found_before_weights_are_downloaded(hone, hub, tmp_path):
    spec = write_spec(tmp_path, REPOSITORY, [{"prompt": "no answer here"}])
    assert_refused(hone("run", spec, cwd=tmp_path, env=hub.env), "train.jsonl:1")
    assert not hub.weight_downloads()
