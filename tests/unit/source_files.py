"""Source files and a model card for the tests of digests."""

from ttp_lightning.models.registry import load_model

FACTORY = """
import torch

class Net(torch.nn.Module):
    def forward(self, images):
        return images[:, :, 0, 0]
"""
CARD = "factory: corner:Net\nclasses: [a, b, c]\nsize: 32\nmean: [0, 0, 0]\nstd: [1, 1, 1]\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def load_card(directory, card=CARD, factory=FACTORY):
    write_files(directory, {"card.yaml": card, "corner.py": factory})
    return load_model(str(directory / "card.yaml"), trust=True)
