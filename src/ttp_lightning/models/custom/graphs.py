"""Classifiers that are serialized graphs: torch.export programs and ONNX models."""

import os
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.extras import require_extra
from ttp_lightning.models.output_adapter import NoGradients, OutputAdapter

MAX_BATCH_SIZE = 1024
ONNX_INPUT_DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}
CHANNEL_COUNTS = (1, 3)


class GraphClassifier(nn.Module):
    """Splits and pads a batch to the sizes that the graph was exported for."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.adapter = OutputAdapter(class_count)
        self.min_batch_size, self.max_batch_size = 1, MAX_BATCH_SIZE

    def train(self, mode: bool = True) -> Self:
        # A graph has a fixed mode, and an exported program's train() raises.
        return self

    def run_graph(self, images: Tensor) -> object:
        """Return the graph's outputs for a batch of a supported size."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        scores = []
        for chunk in images.split(self.max_batch_size):
            padded = torch.cat([chunk, *[chunk[-1:]] * (self.min_batch_size - len(chunk))])
            outputs = self.run_graph(padded)
            scores.append(self.adapter.select_scores(outputs, len(padded))[: len(chunk)])
        return torch.cat(scores)


class ExportedClassifier(GraphClassifier):
    """A program from torch.export."""

    def __init__(self, program: torch.export.ExportedProgram, class_count: int) -> None:
        super().__init__(class_count)
        self.inner = program.module()
        input_names = program.graph_signature.user_inputs
        (input_node,) = (node for node in program.graph.nodes if node.name in input_names)
        self.min_batch_size = self.max_batch_size = batch_size = input_node.meta["val"].shape[0]
        if isinstance(batch_size, torch.SymInt):
            bounds = program.range_constraints[batch_size.node.expr]
            self.min_batch_size = int(bounds.lower)
            self.max_batch_size = int(min(bounds.upper, MAX_BATCH_SIZE))

    def run_graph(self, images: Tensor) -> object:
        return self.inner(images)


class OnnxClassifier(GraphClassifier):
    """An ONNX model with one NCHW or NHWC input. onnxruntime runs it on the CPU."""

    def __init__(self, path: Path, class_count: int) -> None:
        super().__init__(class_count)
        require_extra("onnx", "onnxruntime", f"The ONNX model {path}")
        # Official builds upload usage events unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning threads would compete with torch's between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.path = path
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        if [(len(node.shape), node.type in ONNX_INPUT_DTYPES) for node in inputs] != [(4, True)]:
            description = ", ".join(f"{node.name}: {node.type} {node.shape}" for node in inputs)
            raise UserError(
                f"{path} has the inputs {description}. It needs one floating-point input with "
                "four dimensions, NCHW or NHWC."
            )
        self.input_name, self.input_dtype = inputs[0].name, ONNX_INPUT_DTYPES[inputs[0].type]
        batch_size, first_dimension, _, last_dimension = inputs[0].shape
        self.is_nhwc = last_dimension in CHANNEL_COUNTS and first_dimension not in CHANNEL_COUNTS
        # A dynamic dimension is a string or None.
        if isinstance(batch_size, int) and batch_size > 0:
            self.min_batch_size = self.max_batch_size = batch_size

    def run_graph(self, images: Tensor) -> object:
        if images.requires_grad:
            raise NoGradients(
                f"{self.path} is an ONNX model, which has no gradients. It can be a victim, but "
                "not a surrogate (discriminator=)."
            )
        inputs = images.permute(0, 2, 3, 1) if self.is_nhwc else images
        array = inputs.to("cpu", self.input_dtype).contiguous().numpy()
        arrays = self.session.run(None, {self.input_name: array})
        return {
            node.name: torch.from_numpy(output).to(images.device)
            for node, output in zip(self.session.get_outputs(), arrays, strict=True)
            if isinstance(output, np.ndarray) and output.dtype.kind == "f"
        }
