"""The vision tower, its pixels and its positions, against transformers and its image processor."""

import hashlib

import pytest
import torch
from parity.family_cases import FamilyCase
from support.pictures import encoded, picture
from support.tiny_families import save_tiny_multimodal
from transformers import AutoModelForImageTextToText, Qwen2VLImageProcessor
from transformers.image_utils import load_image

FILES = [
    encoded(picture(0, 70, 41)),
    encoded(picture(1, 9, 30), "JPEG"),
    encoded(picture(2, 24, 16, "RGBA")),
    encoded(picture(3, 31, 20, "P"), transparency=3),
    encoded(picture(4, 20, 20, "L"), "JPEG", progressive=True),
    encoded(picture(5, 17, 25, "1")),
    encoded(picture(6, 16, 24, "CMYK"), "JPEG"),
    encoded(picture(7, 33, 16), orientation=6),
    *(encoded(picture(turn, 26, 17), "JPEG", orientation=turn) for turn in range(2, 9)),
]


class VisionCase(FamilyCase):
    """Each prompt has two images, and two answers that share it."""

    def __init__(self, bin_dir, folder, family, files, lora=False, **settings):
        self.probe, self.folder, self.rank = bin_dir / "gradient_probe", folder, 4
        model = save_tiny_multimodal(folder / "model", family)
        self.adopt(AutoModelForImageTextToText.from_pretrained(model).eval(), lora, **settings)
        self.processor = Qwen2VLImageProcessor.from_pretrained(model)
        self.segments, self.samples = [], []
        for first in range(0, len(files), 2):
            self.add_prompt(files[first : first + 2])

    def add_prompt(self, files):
        config, ids, images = self.model.config, [7, 8], []
        for contents in files:
            path = self.folder / (digest := hashlib.sha256(contents).hexdigest())
            path.write_bytes(contents)
            height, width = (self.processor(load_image(str(path))).image_grid_thw[0, 1:] // 2).tolist()
            ids.append(config.vision_start_token_id)
            grid = {"grid_height": height, "grid_width": width}
            images.append({"path": str(path), "sha256": digest, "first_token": len(ids), **grid})
            ids += [config.image_token_id] * (height * width) + [config.vision_end_token_id, 9]
        pixels = self.processor([load_image(image["path"]) for image in images], return_tensors="pt")
        parent = len(self.segments)
        self.segments.append({"token_ids": ids, "images": images})
        for answer in ([11, 12, 13], [14, 15, 16, 17, 18]):
            self.segments.append({"parent": parent, "token_ids": answer, "ce_weights": [1] * len(answer)})
            self.samples.append((ids, answer, pixels))

    def torch_loss(self):
        losses = []
        for prompt, answer, pixels in self.samples:
            ids = torch.tensor([prompt + answer])
            kinds = (ids == self.model.config.image_token_id).int()
            logits = self.model(input_ids=ids, mm_token_type_ids=kinds, **pixels).logits[0] / 0.7
            losses.append(-logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(answer)), answer])
        (loss := torch.cat(losses).mean()).backward()
        return loss.item()


@pytest.mark.parametrize(
    ("family", "trained"),
    [("qwen3_5", "all"), ("qwen3_5", "text"), ("qwen3_5", "lora"), ("qwen3_5_moe", "tower-lora")],
)
def test_gradients_with_images_match(bin_dir, tmp_path, family, trained):
    adapted = {"also": lambda _: trained == "tower-lora"} if "lora" in trained else {}
    case = VisionCase(
        bin_dir, tmp_path, family, FILES if trained == "all" else FILES[:3], bool(adapted), **adapted
    )
    if trained == "text":
        case.model.model.visual.requires_grad_(False)
    loss = case.torch_loss()
    (metrics,) = case.run(vlm={"freeze_vision_encoder": trained != "all"})
    print(f"relative error: {case.gradient_error():.2g}")
    assert metrics["loss"] == pytest.approx(loss, abs=1e-5)
    assert case.gradient_error() < 1e-4
