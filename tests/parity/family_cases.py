"""A model of one of the block families, its oracle, and the probe that trains it."""

import torch
from parity.oracles import load, with_random_adapter
from parity.test_gradients import Case, largest_relative_error, make_batch, trained
from safetensors.torch import load_file
from support.tiny_families import save_tiny_family

EXPERT_STACKS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def with_every_adapter(model, also=lambda name: False, **settings):
    """On all that hone's `all-linear` means, and on the vision tower's modules that `also` picks."""
    linear = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and (also(name) if ".visual." in name else ".layers." in name and ".indexer." not in name)
    ]
    has_experts = any(".experts." in name for name, _ in model.named_parameters())
    stacks = EXPERT_STACKS if has_experts else None
    return with_random_adapter(model, target_modules=linear, target_parameters=stacks, **settings)


class FamilyCase(Case):
    def __init__(self, bin_dir, folder, family, lora, **settings):
        self.probe, self.folder, self.rank = bin_dir / "gradient_probe", folder, 4
        self.adopt(load(save_tiny_family(folder / "model", family, **settings)), lora)
        self.segments = make_batch(self.model)

    def adopt(self, model, lora, **settings):
        self.model = with_every_adapter(model, **settings) if lora else model
        self.adapter = [self.folder / "adapter"] if lora else []
        if lora:
            self.model.save_pretrained(self.folder / "adapter")

    def gradient_error(self):
        """An indexer takes no gradient."""
        expected = {name: p.grad for name, p in trained(self.model).items() if p.grad is not None}
        return largest_relative_error(load_file(self.folder / "grads.safetensors"), expected)
