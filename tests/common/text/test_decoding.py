"""The text of sampled ids, with a byte-level tokenizer whose tokens often hold part of a character."""

from support.runs import Project
from support.tiny_models import CHAT_TEMPLATE, save_tiny_model
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast


def test_completions_read_as_they_do_in_transformers(hone, tmp_path):
    pairs = ByteLevelBPETokenizer()
    text = "naïve café, 東京の天気 🙂🙃 Привет \ufffd plain words"
    pairs.train_from_iterator([text] * 2, vocab_size=330, special_tokens=["<unk>", "<eos>", "<skipped>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer, eos_token="<eos>", chat_template=CHAT_TEMPLATE
    )
    tokenizer.add_tokens(["añadido"])
    # The model's last ids are in no vocabulary.
    model = save_tiny_model(tmp_path / "model", vocab_size=len(tokenizer) + 8, eos_token_id=1)
    tokenizer.save_pretrained(model)
    project = Project(tmp_path, model)
    result = hone("run", project.spec, "max_steps=1", "model.seq_len=256", "rollout.max_tokens=128")
    assert result.returncode == 0, result.stderr

    lines = project.rollouts("step_1")
    assert sum(len(line["token_ids"]) for line in lines) > 4000
    for line in lines:
        assert line["completion"] == tokenizer.decode(line["token_ids"], skip_special_tokens=True)
