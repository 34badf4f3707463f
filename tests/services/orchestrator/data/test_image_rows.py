"""However a row gives its images, its tokens are those of transformers' processor."""

import csv
import json
import random
import struct
import zlib

import pytest
from PIL import Image
from support.examples import trl_template
from support.pictures import data_url, encoded, picture
from support.specs import assert_refused, printed_rows, write_jsonl, write_spec
from support.tiny_families import save_tiny_multimodal
from transformers import AutoTokenizer, Qwen2VLImageProcessor
from transformers.image_utils import load_image

PLACE = {"type": "image"}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_multimodal(tmp_path_factory.mktemp("tiny-vlm"))


@pytest.fixture
def show(hone, model, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(picture(0, 70, 41)))
    (tmp_path / "b b.JPG").write_bytes(encoded(picture(1, 9, 30), "JPEG", orientation=6))

    def run(rows, *overrides, vlm=True):
        spec = write_spec(
            tmp_path, model, rows, model_settings={"vlm": {}} if vlm else {}, rewards=[{"type": "random"}]
        )
        return hone("data", spec, "--json", *overrides, cwd=tmp_path)

    return run


def expected_ids(model, messages, files, template=None, **limits):
    tokenizer, processor = (
        AutoTokenizer.from_pretrained(model),
        Qwen2VLImageProcessor.from_pretrained(model, **limits),
    )
    words = tokenizer.apply_chat_template(
        messages, chat_template=template, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    counts = iter(processor([load_image(str(file)) for file in files]).image_grid_thw.prod(-1) // 4)
    pad = tokenizer.convert_tokens_to_ids("<|image_pad|>")
    return [id for token in tokenizer.encode(words) for id in [token] * (next(counts) if token == pad else 1)]


def test_every_layout_gives_the_same_tokens(show, model, tmp_path):
    a, b = tmp_path / "a.png", tmp_path / "b b.JPG"
    url = data_url(a.read_bytes())
    marked = user(PLACE, text("Or"), PLACE, text("?"))
    rows = [
        {"prompt": marked, "images": ["a.png", "b b.JPG"]},
        {
            "prompt": "<image>Or<image>?",
            "Images": [{"bytes": None, "path": str(a)}, {"image": f"file://{b}"}],
        },
        {
            "prompt": [{"role": "user", "content": "<image>Or<image>?"}],
            "images": json.dumps([url.partition(",")[2], "b b.JPG"]),
        },
        {
            "prompt": user(
                {"type": "image_url", "image_url": {"url": url}},
                text("Or"),
                {"type": "image", "image": "b b.JPG", "text": None},
                text("?"),
            )
        },
    ]
    assert [row["token_ids"] for row in printed_rows(show(rows))] == [expected_ids(model, marked, [a, b])] * 4


def test_an_image_with_no_place_comes_first_and_a_row_may_have_none(show, model, tmp_path):
    with (tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Prompt", "Photo"], ["What?", " a.png"], ["Hi", ""]])
    seen, plain = printed_rows(show([], "data.path=rows.csv", "data.image_column=photo"))
    assert seen["token_ids"] == expected_ids(model, user(PLACE, text("What?")), [tmp_path / "a.png"])
    assert len(plain["token_ids"]) == len("Hi") + 3


def test_the_released_template_is_followed(show, model, tmp_path):
    template = trl_template("qwen3_5_think")
    (tmp_path / "template.jinja").write_text(template)
    (row,) = printed_rows(
        show([{"prompt": "What?", "image": "a.png"}], "tokenizer.chat_template=template.jinja")
    )
    assert row["token_ids"] == expected_ids(model, user(PLACE, text("What?")), [tmp_path / "a.png"], template)


@pytest.mark.parametrize("most", [None, 900])
def test_sizes_are_the_processors(show, model, tmp_path, most):
    draw = random.Random(0)
    files = [tmp_path / f"{i}.png" for i in range(60)]
    for file in files:
        Image.new("L", [draw.choice([draw.randint(1, 150), 4 * draw.randint(1, 15)]) for _ in "wh"]).save(
            file
        )
    rows = printed_rows(
        show(
            [{"prompt": "?", "image": file.name} for file in files],
            *([f"model.vlm.max_pixels={most}"] if most else []),
        )
    )
    expected = expected_ids(
        model, user(*[PLACE] * len(files)), files, **({"max_pixels": most} if most else {})
    )
    start, end = expected[1], expected[-3]
    counts = [row["token_ids"].index(end) - row["token_ids"].index(start) for row in rows]
    starts = [i for i, token in enumerate(expected) if token == start]
    assert counts == [expected.index(end, first) - first for first in starts]


def test_an_example_is_cut_before_an_image_that_does_not_fit(hone, show, model, tmp_path):
    reply = {"role": "assistant", "content": "ok"}
    write_jsonl(
        tmp_path / "sft.jsonl",
        [{"messages": [*user(PLACE), reply, *user(PLACE), reply], "images": ["a.png"] * 2}],
    )
    spec = {"algorithm": "sft", "model": {"name": str(model), "vlm": {}}, "data": {"path": "sft.jsonl"}}
    (tmp_path / "sft.yaml").write_text(json.dumps(spec))
    (whole,) = printed_rows(hone("data", tmp_path / "sft.yaml", "--json"))
    (cut,) = printed_rows(
        hone("data", tmp_path / "sft.yaml", "--json", f"model.seq_len={len(whole['token_ids']) - 10}")
    )
    tokenizer = AutoTokenizer.from_pretrained(model)
    assert (
        tokenizer.decode([id for id, trained in zip(*list(whole.values())[1:], strict=True) if trained])
        == "ok<eos>" * 2
    )
    assert tokenizer.decode(cut["token_ids"]).endswith("ok<eos><user><|vision_start|>")


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 0, 0, 0, 0)
    small = encoded(Image.new("L", (1, 1)))
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        ({"image": "gone.png"}, "there is no image"),
        ({"image": "https://example.com/a.png"}, "downloads none"),
        ({"image": "train.jsonl"}, "neither PNG nor JPEG"),
        ({"image": "data:image/png;base64,!!"}, "base64 is damaged"),
        ({"image": data_url(huge_png())}, "more than the limit"),
        ({"image": data_url(encoded(Image.new("L", (402, 2))))}, "200 times"),
        ({"images": ["a.png"] * 257}, "limit of 256 images"),
        ({"prompt": "<image><image>", "image": "a.png"}, "places for 2 images"),
        ({"prompt": "<|image_pad|>", "image": "a.png"}, "no message may quote it"),
    ],
)
def test_an_image_that_cannot_be_shown_names_its_row(show, row, phrase):
    assert_refused(show([{"prompt": "?", **row}]), "train.jsonl:1", phrase)


def test_a_later_row_is_looked_at_before_training(show, tmp_path):
    (tmp_path / "[1] a.png").write_bytes((tmp_path / "a.png").read_bytes())
    picture(0, 9, 9).save(tmp_path / "b.webp")
    rows = [{"prompt": "?", "image": name} for name in ("[1] a.png", "b.webp")]
    refused = show(rows)
    assert_refused(refused, "train.jsonl:2", "neither PNG nor JPEG")
    assert not refused.stdout


def test_images_need_the_tower(show):
    assert_refused(show([{"prompt": user({"type": "image", "image": "a.png"})}], vlm=False), "model.vlm")
    assert_refused(show([{"prompt": "?"}], "data.image_column=image", vlm=False), "model.vlm")
