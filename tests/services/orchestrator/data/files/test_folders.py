import datasets
import pytest
from support.data_files import as_lines, prompts, write_files, write_named_rows
from support.specs import assert_refused

CARD = """---
license: mit
configs:
- config_name: easy
  default: true
  data_files:
  - {split: train, path: [z.jsonl, "e/part-[0-1].*"]}
  - {split: held_out, path: "**/h?.jsonl"}
- config_name: hard
  data_dir: hard
- config_name: all
  data_files: "e/*"
---
Prose, with --- and configs: in it.
"""
CARD_FILES = [
    "z.jsonl",
    "e/part-0.jsonl",
    "e/part-1.jsonl",
    "e/h1.jsonl",
    "hard/train.jsonl",
    "hard/test.jsonl",
]
LAYOUTS = {
    "plain": ["a.jsonl", "b/c.jsonl", "contest.jsonl"],
    "names": ["train.jsonl", "my_train2.jsonl", "dev.jsonl", "x-eval.jsonl", "notes.jsonl"],
    "folders": ["train/test.jsonl", "a/training_1/b.jsonl", "val/a.jsonl", "test.jsonl"],
    "pushed": [f"data/{s}-0000{i}-of-00002.parquet" for s in ("train_sft", "train_gen") for i in (0, 1)],
    "hidden": ["a.jsonl", ".b.jsonl", ".git/c.jsonl", "__MACOSX/a.jsonl", "config.json"],
}


def assert_as_datasets_reads(data, folder, cache, subset=None, order=list):
    overrides = [f"data.subset={subset}"] if subset else []
    for split, rows in datasets.load_dataset(str(folder), subset, cache_dir=str(cache)).items():
        assert order(prompts(data(folder, f"data.split={split}", *overrides))) == order(rows["prompt"])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_those_of_datasets(data, tmp_path, layout):
    assert_as_datasets_reads(
        data, write_named_rows(tmp_path / "set", *LAYOUTS[layout]), tmp_path / "cache", order=sorted
    )


def test_a_card_names_subsets_and_splits(data, tmp_path):
    folder = write_files(write_named_rows(tmp_path / "set", *CARD_FILES), {"README.md": CARD})
    for subset in (None, "hard", "all"):
        assert_as_datasets_reads(data, folder, tmp_path / "cache", subset)
    assert_refused(data(folder, "data.subset=medium"), "data.subset", "'easy', 'hard', 'all'")
    assert_refused(data(folder, "data.split=train[:9]"), "data.split", "'held_out'", "max_samples")
    write_files(folder, {"README.md": CARD.replace("true", "false").replace("\n", "\r\n")})
    assert_refused(data(folder), "several subsets")
    (folder / "z.jsonl").unlink()
    assert_refused(data(folder, "data.subset=easy"), "'z.jsonl'")
    write_files(folder, {"README.md": "---\nconfigs: " + "[" * 100_000})
    assert_refused(data(folder), "README.md", "configs")


def test_shards_come_in_natural_order_whatever_their_formats(data, tmp_path):
    names = [f"part-{i}.{'parquet' if i == 7 else 'jsonl'}" for i in range(150)]
    others = {"README.md": "# Rows", "_SUCCESS": "", "metadata.json": "{}", "empty.csv": "", "x.py": ""}
    folder = write_files(write_named_rows(tmp_path / "set", *names), others)
    assert prompts(data(folder)) == names
    write_files(folder, {"part-140.jsonl": "\n{"})
    assert_refused(data(folder), "part-140.jsonl:2")
    assert prompts(data(folder, "data.max_samples=3")) == names[:3]


def test_files_that_are_left_out_are_named(data, tmp_path):
    folder = write_named_rows(tmp_path / "set", "Train.jsonl", "Train.parquet", "Test.jsonl", "extra.jsonl")
    result = data(folder)
    assert prompts(result) == ["Train.jsonl"]
    assert "leaving out 'Train.parquet'" in result.stderr
    assert "leaving out 'extra.jsonl'" in result.stderr


def test_a_subset_may_be_a_folder(data, tmp_path):
    folder = write_named_rows(tmp_path / "set", "en/train.jsonl", "fr/train.jsonl", "fr/test.jsonl")
    assert prompts(data(folder, "data.subset=fr", "data.split=test")) == ["fr/test.jsonl"]
    assert_refused(data(folder, "data.subset=de"), "data.subset", "'de'")
    assert_refused(data(folder, "data.subset=en", "data.split=test"), "data.split", "one of 'train'")
    assert_refused(data(write_files(tmp_path / "none", {"a.md": ""})), "no data files")


def test_the_data_folder_of_a_pushed_dataset(data, tmp_path):
    folder = write_named_rows(tmp_path / "set", *LAYOUTS["pushed"]) / "data"
    assert prompts(data(folder, "data.split=train_gen")) == LAYOUTS["pushed"][2:]


def test_save_to_disk(data, tmp_path):
    train = datasets.Dataset.from_list([{"prompt": str(i)} for i in range(9)]).select([8, 2, 5])
    both = datasets.DatasetDict(train=train, mine=train.select([1, 0]))
    both.save_to_disk(tmp_path / "set", num_shards={"train": 3, "mine": 1})
    write_files(tmp_path / "set", {"train/cache-1.arrow": as_lines([{"prompt": "mapped"}])})
    assert prompts(data("set")) == prompts(data("set/train")) == ["8", "2", "5"]
    assert prompts(data("set", "data.split=mine")) == prompts(data("set/mine")) == ["2", "8"]
    assert_refused(data("set", "data.split=test"), "'train', 'mine'")
    (tmp_path / "set/train/data-00001-of-00003.arrow").unlink()
    assert_refused(data("set"), "lacks", "data-00001")
