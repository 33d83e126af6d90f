"""An independent implementation of the authors' generator, on their state dict layout."""

import torch
from torch.nn import functional

# Convolution name, BatchNorm name and convolution weight shape, in execution order.
LAYOUT = [
    ("block1.1", "block1.2", (64, 3, 7, 7)),
    ("block2.0", "block2.1", (128, 64, 3, 3)),
    ("block3.0", "block3.1", (256, 128, 3, 3)),
    *(
        (f"resblock{k}.block.{n}", f"resblock{k}.block.{n + 1}", (256, 256, 3, 3))
        for k in range(1, 7)
        for n in (1, 6)
    ),
    ("upsampl1.0", "upsampl1.1", (256, 128, 3, 3)),
    ("upsampl2.0", "upsampl2.1", (128, 64, 3, 3)),
]


def create_authors_weights():
    """Return a random state dict with the authors' layer names."""
    torch.manual_seed(0)
    weights = {"blockf.1.weight": 0.01 * torch.randn(3, 64, 7, 7), "blockf.1.bias": torch.rand(3)}
    for convolution, norm, shape in LAYOUT:
        weights[f"{convolution}.weight"] = 0.02 * torch.randn(shape)
        channels = shape[1 if convolution.startswith("up") else 0]
        for name in ("weight", "running_var"):
            weights[f"{norm}.{name}"] = 0.5 + torch.rand(channels)
        for name in ("bias", "running_mean"):
            weights[f"{norm}.{name}"] = 0.1 * torch.randn(channels)
        weights[f"{norm}.num_batches_tracked"] = torch.tensor(7)
    return weights


def compute_reference_output(weights, x):
    """Run the authors' network on images `x` with functional operators only."""
    layers = iter(LAYOUT)

    def apply_layer(x, operation, reflect=0, **arguments):
        convolution, norm, _ = next(layers)
        x = operation(
            functional.pad(x, (reflect,) * 4, "reflect"),
            weights[f"{convolution}.weight"],
            **arguments,
        )
        tensor_names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in tensor_names))

    x = apply_layer(x, functional.conv2d, reflect=3).relu()
    for _ in range(2):
        x = apply_layer(x, functional.conv2d, stride=2, padding=1).relu()
    for _ in range(6):
        x = x + apply_layer(
            apply_layer(x, functional.conv2d, reflect=1).relu(), functional.conv2d, reflect=1
        )
    for _ in range(2):
        x = apply_layer(
            x, functional.conv_transpose2d, stride=2, padding=1, output_padding=1
        ).relu()
    x = functional.conv2d(
        functional.pad(x, (3,) * 4, "reflect"), weights["blockf.1.weight"], weights["blockf.1.bias"]
    )
    return (x.tanh() + 1) / 2
