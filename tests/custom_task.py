"""A three-class task for custom models: classifying crops by their source image."""

from pathlib import Path

import yaml

from tests.factories import load_image_batch

CLASS_IMAGES = {"Café <b>": "coffee.png", "no": "chelsea.png", "=Space_suit": "astronaut.png"}
CARD_DEFAULTS = {"classes": list(CLASS_IMAGES), "size": 32, "mean": [0.5] * 3, "std": [0.25] * 3}
IMAGES = load_image_batch("coffee.png", "chelsea.png", "astronaut.png", size=32)


def center_logits(logits):
    return logits - logits.mean(dim=1, keepdim=True)


def write_card(path, **entries):
    content = {key: value for key, value in (CARD_DEFAULTS | entries).items() if value is not None}
    Path(path).write_text(yaml.safe_dump(content))
    return str(path)
