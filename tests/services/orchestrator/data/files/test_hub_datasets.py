from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from support.data_files import as_parquet, prompts, write_files, write_named_rows
from support.fake_hub import REPOSITORY, FakeHub
from support.specs import assert_refused

CARD = """---
configs:
- config_name: main
  data_files: [{split: train, path: main/train-*}, {split: test, path: main/test*}]
- config_name: other
  data_files: other/*
---
"""
TRAIN = [f"main/train-0000{i}-of-00003.parquet" for i in range(3)]
TEST = "main/test set.jsonl"


@pytest.fixture
def hub(tmp_path):
    folder = write_named_rows(tmp_path / "repository", *TRAIN, TEST, "other/a.jsonl")
    server = FakeHub(write_files(folder, {"README.md": CARD}), tmp_path / "home" / "hub", is_dataset=True)
    yield server
    server.close()


@pytest.fixture
def fetch(data, hub):
    def run(*overrides, path=REPOSITORY, **env):
        return data(path, "data.subset=main", *overrides, env={**hub.env, **env})

    return run


def downloaded(hub):
    [repository] = scan_cache_dir(hub.cache).repos
    assert repository.repo_type == "dataset"
    [revision] = repository.revisions
    return {str(file.file_path.relative_to(revision.snapshot_path)) for file in revision.files}


def test_only_the_files_needed_are_downloaded(hub, fetch):
    assert prompts(fetch("data.max_samples=2")) == TRAIN[:2]
    assert downloaded(hub) == {"README.md", *TRAIN[:2]}
    assert prompts(fetch("data.split=test")) == [TEST]
    assert downloaded(hub) == {"README.md", *TRAIN[:2], TEST}
    path = hf_hub_download(REPOSITORY, TEST, repo_type="dataset", cache_dir=hub.cache, local_files_only=True)
    assert Path(path).read_bytes() == hub.files[TEST]
    assert not scan_cache_dir(hub.cache).warnings


def test_offline_a_part_is_never_taken_for_the_whole(hub, fetch):
    assert_refused(fetch(HF_HUB_OFFLINE="1"), "HF_HUB_OFFLINE")
    assert prompts(fetch("data.max_samples=1")) == TRAIN[:1]
    hub.requests.clear()
    assert prompts(fetch("data.max_samples=1", HF_HUB_OFFLINE="1")) == TRAIN[:1]
    assert_refused(fetch(HF_HUB_OFFLINE="1"), TRAIN[1], "HF_HUB_OFFLINE")
    assert not hub.requests


def test_hone_reads_what_huggingface_hub_downloaded(hub, fetch):
    for name in hub.files:
        hf_hub_download(
            REPOSITORY, name, repo_type="dataset", cache_dir=hub.cache, endpoint=hub.url, token=False
        )
    hub.requests.clear()
    assert prompts(fetch(HF_HUB_OFFLINE="1")) == prompts(fetch()) == TRAIN
    assert len(hub.requests) == 1


def test_a_new_commit_is_seen_and_the_cache_outlasts_the_hub(hub, fetch):
    assert prompts(fetch()) == TRAIN
    hub.commit = "b" * 40
    hub.files[TRAIN[0]] = as_parquet([{"prompt": "new"}])
    assert prompts(fetch()) == ["new", *TRAIN[1:]]
    hub.close()
    assert prompts(fetch()) == ["new", *TRAIN[1:]]


def test_with_no_card_the_names_tell_the_splits(hub, fetch):
    del hub.files["README.md"]
    hub.files["main/../../../train.parquet"] = hub.files[TRAIN[0]]
    assert prompts(fetch()) == TRAIN
    assert prompts(fetch("data.split=test")) == [TEST]


def test_refusals(hub, fetch):
    assert_refused(fetch(path="org/absent"), "data.path", "no such file or folder", "no such dataset")
    assert_refused(fetch("data.split=dev"), "data.split", "'train', 'test'")
    assert downloaded(hub) == {"README.md"}
    hub.token = "secret"
    assert_refused(fetch(), "gated", "HF_TOKEN")
    assert prompts(fetch(HF_TOKEN="secret")) == TRAIN


@pytest.mark.parametrize(
    "path", ["trian.jsonl", "dta/train.csv.gz", "repository/mian", "shards", "./org/tiny"]
)
def test_a_mistyped_local_name_makes_no_request(hub, fetch, path):
    assert_refused(fetch(path=path), "data.path", "No such file")
    assert not hub.requests
