"""Fine-tune a victim for a four-class task, run a default audit, and print its rates and time."""

import json
import shutil
import tempfile
from pathlib import Path

import timm
import torch
import yaml
from safetensors.torch import save_file
from tabulate import tabulate
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision import datasets, transforms

from benchmarks.arguments import create_data_parser
from benchmarks.commands import run_command
from ttp_lightning.auditing.tables import SUMMARY_FILE
from ttp_lightning.reports.html_page import PAGE_FILE

EPOCHS = 4
IMAGES_PER_CLASS = 118
VALIDATION_IMAGES_PER_CLASS = 40
# No default surrogate has a backbone of this family.
VICTIM_BACKBONE = "densenet121.tv_in1k"


def create_dataset(data: Path, paintings: Path, root: Path) -> None:
    """Copy a seeded sample of each class to `root`/train and `root`/val."""
    trucks, parachutes = (data / "train" / wnid for wnid in ("n03345487", "n03888257"))
    paths_by_class = {
        "fire truck": trucks.iterdir(),
        "parachute": parachutes.iterdir(),
        "painting": paintings.iterdir(),
        "other": (p for p in data.glob("train/*/*") if p.parent not in (trucks, parachutes)),
    }
    torch.manual_seed(0)
    partial_root = root.with_suffix(".partial")
    for name, unsorted_paths in paths_by_class.items():
        paths = sorted(unsorted_paths)
        indices = torch.randperm(len(paths))[:IMAGES_PER_CLASS].tolist()
        for position, index in enumerate(indices):
            split = "val" if position < VALIDATION_IMAGES_PER_CLASS else "train"
            (directory := partial_root / split / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(paths[index], directory / f"{index}{paths[index].suffix}")
    partial_root.rename(root)


def fine_tune_victim(root: Path, size: int, card_path: Path) -> None:
    """Fine-tune every layer of VICTIM_BACKBONE on `root`/train, and save it with a model card."""
    torch.manual_seed(0)
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(size, (0.5, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
        ]
    )
    dataset = datasets.ImageFolder(root / "train", transform)
    network = timm.create_model(VICTIM_BACKBONE, pretrained=True, num_classes=len(dataset.classes))
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-4)
    loader = torch.utils.data.DataLoader(dataset, 24, shuffle=True, drop_last=True)
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
    save_file(network.state_dict(), weights_path := card_path.with_suffix(".safetensors"))
    card = {"timm": VICTIM_BACKBONE, "weights": weights_path.name, "classes": dataset.classes}
    card_path.write_text(yaml.safe_dump(card | {"name": f"DenseNet-121 at {size}", "size": size}))


def format_summary(summary: dict) -> str:
    """Return the accuracies, and the rate of each attack at each budget, in percent."""
    (victim,) = summary["victims"]
    rows = [
        {"attack": attack} | {f"eps={eps}": rate["percent"] for eps, rate in rates.items()}
        for attack, rates in victim["rates"].items()
    ]
    accuracies = [
        f"Clean accuracy of {model['name']}: {model['accuracy']['percent']:.1f}%"
        for model in (victim, *summary["surrogates"])
        if model["accuracy"]
    ]
    return "\n".join([tabulate(rows, headers="keys", floatfmt=".1f"), *accuracies])


def main() -> None:
    parser = create_data_parser(__doc__)
    parser.add_argument("paintings", type=Path, help="a directory of paintings")
    parser.add_argument("overrides", nargs="*", help="options of audit, such as data.limit=8")
    parser.add_argument("--size", type=int, default=96, help="the victim's input size in pixels")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("outputs/own_task"),
        help="holds the dataset and the victims, which are reused, and each run's audit",
    )
    arguments = parser.parse_intermixed_args()
    out, size = arguments.out.resolve(), arguments.size
    root, card_path = out / "dataset", out / f"victim-{size}.yaml"
    if not root.exists():
        create_dataset(arguments.data, arguments.paintings, root)
    if not card_path.exists():
        fine_tune_victim(root, size, card_path)
    # A new directory, because a resumed audit would not measure the time.
    directory = Path(tempfile.mkdtemp(prefix=f"audit-{size}-", dir=out))
    paths = (f"victim={card_path}", f"data.root={root}", f"out={directory}")
    cost = run_command("audit", *paths, *arguments.overrides, working_directory=out)
    print(format_summary(json.loads((directory / SUMMARY_FILE).read_text())))
    print(f"Time: {cost.seconds / 60:.1f} minutes. Memory: {cost.gigabytes:.1f} GB.")
    print(f"Report: {directory / PAGE_FILE}")


if __name__ == "__main__":
    main()
