"""Real chat templates, a tokenizer for them, and SFT rows as `hone data` prints them."""

import itertools
import json
import re
from importlib.metadata import distribution

from support.specs import printed_rows, write_jsonl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, PreTrainedTokenizerFast

TRL_TEMPLATES = distribution("trl").locate_file("trl/chat_templates")
FAMILIES = ("llama3", "qwen", "phi", "gemma", "deepseek", "glm")
STOCK = sorted(
    path.stem
    for path in TRL_TEMPLATES.glob("*.jinja")
    if path.stem.startswith(FAMILIES) and not path.stem.endswith("_training")
)
# What GLM's generation_config.json declares, having no end-of-turn token.
GLM_STOPS = ["<|user|>", "<|observation|>"]


def trl_template(name):
    return (TRL_TEMPLATES / f"{name}.jinja").read_text()


def save_chat_model(folder, template, *, eos="<|endoftext|>", stops=(), special=True):
    """A model with no weights. Its tokens are bytes, a few merges, and the tags of the template."""
    merges = [("Ċ", "Ċ"), ("Ġ", "w"), ("w", "o"), (".", "Ċ")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tags = re.findall(r"<[\w|\uff5c▁/]+>", template) if template and special else []
    backend.add_special_tokens(sorted({*tags, *stops}))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token=eos, pad_token=eos, chat_template=template
    )
    tokenizer.save_pretrained(folder)
    stop_ids = tokenizer.convert_tokens_to_ids([eos, *stops])
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1}
    LlamaConfig(
        vocab_size=len(tokenizer), eos_token_id=stop_ids, architectures=["LlamaForCausalLM"], **sizes
    ).save_pretrained(folder)
    return tokenizer


class Sft:
    """Runs `hone data` on rows, for one model."""

    def __init__(self, hone, folder, template, **options):
        self.hone, self.folder = hone, folder
        self.tokenizer = save_chat_model(folder / "model", template, **options)
        self.spec = folder / "spec.yaml"
        spec = {
            "algorithm": "sft",
            "model": {"name": "model", "seq_len": 16384},
            "data": {"path": "train.jsonl"},
        }
        self.spec.write_text(json.dumps(spec))

    def run(self, rows, *arguments):
        if rows is not None:
            write_jsonl(self.folder / "train.jsonl", rows)
        return self.hone("data", self.spec, *arguments, cwd=self.folder)

    def samples(self, rows, *overrides):
        return printed_rows(self.run(rows, *overrides, "--json"))

    def runs(self, ids, mask):
        """Each stretch of tokens, as (trained, text)."""
        groups = itertools.groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
        return [(trained, self.tokenizer.decode([token for token, _ in group])) for trained, group in groups]

    def trained(self, sample):
        return [text for trained, text in self.runs(sample["token_ids"], sample["loss_mask"]) if trained]

    def shown(self, rows, *overrides):
        """Each sample's text, with what is trained in «»."""
        return [
            "".join(
                f"«{text}»" if trained else text
                for trained, text in self.runs(sample["token_ids"], sample["loss_mask"])
            )
            for sample in self.samples(rows, *overrides)
        ]
