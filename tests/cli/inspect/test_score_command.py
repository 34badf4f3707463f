import pytest
from support.specs import assert_refused, printed_rows, write_jsonl
from support.tiny_models import VOCAB


def test_text_and_its_ids_score_alike_from_a_pipe(hone, tiny_model):
    lines = f'{{"text": "abc"}}\n{{"token_ids": {[VOCAB.index(letter) for letter in "abc"]}}}\n'
    from_text, from_ids = printed_rows(hone("score", tiny_model, "/dev/stdin", input=lines))
    assert len(from_text["logprobs"]) == 2
    assert from_text["logprobs"] == pytest.approx(from_ids["logprobs"], abs=1e-5)


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        ({"token_ids": [len(VOCAB)]}, "outside the model's vocabulary"),
        ({"token_ids": [-1]}, "outside the model's vocabulary"),
        ({"token_ids": [1.5]}, "whole numbers"),
        ({"token_ids": []}, "no tokens"),
        ({"prompt": "a"}, "token_ids"),
    ],
)
def test_bad_samples(hone, tiny_model, tmp_path, row, phrase):
    file = write_jsonl(tmp_path / "samples.jsonl", [{"text": "fine"}, row])
    assert_refused(hone("score", tiny_model, file), "samples.jsonl:2", phrase)


def test_a_folder_that_is_no_adapter(hone, tiny_model, tmp_path):
    file = write_jsonl(tmp_path / "samples.jsonl", [{"text": "fine"}])
    assert_refused(hone("score", tiny_model, file, "--adapter", tmp_path), "adapter_config.json")
