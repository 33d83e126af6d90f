"""Training and evaluating with model cards, on a task other than ImageNet."""

import random
from pathlib import Path

import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file
from torchvision.transforms.functional import normalize, to_tensor

from tests.custom_task import CARD_DEFAULTS, CLASS_IMAGES, IMAGES, center_logits, write_card
from tests.factories import load_image, read_json_rows
from ttp_lightning.models.registry import load_model
from ttp_lightning.storage.generator_loading import load_generator


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A directory with the task's images, and cards for two ResNet-18s fitted to them."""
    root, rng, images = tmp_path_factory.mktemp("task"), random.Random(0), []
    for split, count in (("train", 40), ("val", 12)):
        for name, file in CLASS_IMAGES.items():
            (root / split / name).mkdir(parents=True)
            image = load_image(file).resize((128, 128))
            for index in range(count):
                left, top = rng.randrange(48), rng.randrange(48)
                crop = image.crop((left, top, left + 80, top + 80)).resize((32, 32))
                crop.save(root / split / name / f"{index}.png")
                images.append(to_tensor(crop))
    inputs = normalize(torch.stack(images[:120]), CARD_DEFAULTS["mean"], CARD_DEFAULTS["std"])
    target_logits = 8 * torch.eye(3).repeat_interleave(40, dim=0)
    for name, tag in (("source", "tv_in1k"), ("victim", "a1_in1k")):
        network = timm.create_model(f"resnet18.{tag}", pretrained=True, num_classes=3).eval()
        with torch.no_grad():
            features = network.forward_head(network.forward_features(inputs), pre_logits=True)
            ridge = features.T @ features + 0.1 * features.square().sum(dim=1).mean() * torch.eye(
                512
            )
            network.fc.weight.copy_(torch.linalg.solve(ridge, features.T @ target_logits).T)
            network.fc.bias.zero_()
        save_file(network.state_dict(), root / f"{name}.safetensors")
        write_card(root / f"{name}.yaml", timm="resnet18", weights=f"{name}.safetensors")
    return root


def test_train_and_evaluate_audit_custom_task(run_command, invoke_command, task):
    source, victim = task / "source.yaml", task / "victim.yaml"
    train_options = ("trainer.max_steps=150", "eps=96", "data.workers=0", "out=run")
    run_command(
        "train", "target=café <b>", f"discriminator={source}", f"data.root={task}", *train_options
    )
    assert load_generator(Path("run/generator.safetensors")).target.index == 0
    evaluate_options = (
        "generators=run",
        f"victims=[{source},{victim}]",
        f"data.root={task}",
        "out=audit",
    )
    result = invoke_command("evaluate", *evaluate_options, "fail_above=25%")
    assert result.exit_code == 3
    assert "above fail_above=25%" in result.stderr
    white_box, black_box = read_json_rows("audit/results.jsonl")
    assert (white_box["white_box"], black_box["white_box"], white_box["n"], white_box["size"]) == (
        True,
        False,
        24,
        32,
    )
    assert white_box["hits"] > max(6, white_box["noise_hits"])
    assert black_box["clean_correct"] > 16
    assert {entry["class"] for entry in white_box["most_affected"]} <= {"no", "=space suit"}
    page = Path("audit/report.html").read_text()
    assert "café &lt;b&gt;" in page
    assert "<b>" not in page
    assert page.count("<figure>") >= 3
    run_command("evaluate", *evaluate_options, "fail_above=100")


def test_evaluate_rejects_mismatched_classes(
    run_failing_command, task, saturated_generator, imagenet
):
    source, weights = task / "source.yaml", str(task / "source.safetensors")
    assert "same classes" in run_failing_command(
        "evaluate", f"generators={saturated_generator}", f"victims={source}"
    )
    attack = ("attack=noise", "target=no", f"discriminator={source}", f"victims={source}")
    assert "'n01855672', which is not" in run_failing_command(
        "evaluate", *attack, f"data.root={imagenet}"
    )
    first, second, third = CLASS_IMAGES
    reordered = write_card(
        "reordered.yaml", timm="resnet18", weights=weights, classes=[second, third, first]
    )
    assert "same order" in run_failing_command("evaluate", *attack, f"victims={reordered}")
    reordered_options = (f"discriminator={reordered}", f"victims={reordered}", f"data.root={task}")
    assert "guessing among 3" in run_failing_command(
        "evaluate", *attack, *reordered_options, "out=."
    )
    assert not Path("results.jsonl").exists()


def test_train_detects_changed_weights_of_same_card(run_command, run_failing_command, task):
    Path("weights.safetensors").write_bytes((task / "source.safetensors").read_bytes())
    card = write_card("my model, v1.yaml", timm="resnet18", weights="weights.safetensors")
    options = ("target=no", f"discriminator={card}", "trainer.max_steps=1", "out=run")
    run_command("train", *options)
    assert load_generator(Path("run/generator.safetensors")).discriminators == (
        str(Path(card).resolve()),
    )
    Path("weights.safetensors").write_bytes((task / "victim.safetensors").read_bytes())
    assert "other settings" in run_failing_command("train", *options)
    run_command("evaluate", "generators=run", f"victims={card}", "data.limit=1", "out=.")
    assert read_json_rows("results.jsonl")[0]["white_box"] is False


FACTORY = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(3, 2, 8, 8), nn.Linear(32, 3)

    def forward(self, x):
        return self.head(self.convolution(x).view(len(x), -1)).softmax(dim=1)
"""


def test_factory_card_requires_trust_and_converts_probabilities(run_command, run_failing_command):
    Path("my_factory.py").write_text(FACTORY)
    exec(FACTORY, namespace := {})
    network = namespace["Net"]()
    torch.save({"epoch": 3, "model_state_dict": network.state_dict()}, "weights.pt")
    card = write_card("card.yaml", factory="my_factory:Net", weights="weights.pt")
    options = ("target=no", f"discriminator={card}", "trainer.max_steps=1")
    assert "trust=true" in run_failing_command("train", *options)
    run_command("train", *options, "trust=true")
    expected = center_logits(network((IMAGES.contiguous() - 0.5) / 0.25).log())
    torch.testing.assert_close(load_model(card, trust=True)(IMAGES), expected)


def test_evaluate_requires_and_uses_weights_key(
    run_command, run_failing_command, tmp_path, imagenet, resnet18
):
    averaged = resnet18.network.state_dict()
    latest = averaged | {"fc.bias": 1e3 * torch.eye(1000)[0]}
    torch.save({"state_dict": latest, "state_dict_ema": averaged}, tmp_path / "last.ckpt")
    entries = {"timm": "resnet18", "weights": "last.ckpt", "classes": "imagenet-1k"}
    Path("card.yaml").write_text(yaml.safe_dump(entries))
    victims = "victims=[card.yaml,resnet18]"
    options = ("attack=noise", "target=0", victims, f"data.root={imagenet}", "out=out")
    message = run_failing_command("evaluate", *options)
    assert "'state_dict' and 'state_dict_ema'" in message and "weights_key" in message
    Path("card.yaml").write_text(yaml.safe_dump(entries | {"weights_key": "state_dict_ema"}))
    run_command("evaluate", *options)
    card_record, reference_record = read_json_rows("out/results.jsonl")
    assert card_record["clean_correct"] == reference_record["clean_correct"] > 0
