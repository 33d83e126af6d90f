"""Building the model that a card describes."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

import timm
import torch
from torch import nn

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.digest import compute_digest, compute_file_digest
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.model_names import HUB_PREFIX
from ttp_lightning.core.trust import Source, Trust, require_trust
from ttp_lightning.models.custom.cards import MAX_SIZE, Card, read_card
from ttp_lightning.models.custom.factories import ImportScope
from ttp_lightning.models.custom.graphs import ExportedClassifier, OnnxClassifier
from ttp_lightning.models.custom.hub_models import HubClassifier, HubModel, Preprocessing
from ttp_lightning.models.custom.truncated import TruncatedClassifier
from ttp_lightning.models.frozen import PAPER_SIZE, FrozenModel
from ttp_lightning.models.output_adapter import OutputAdapter, detect_adapter
from ttp_lightning.models.weights.file_formats import detect_format
from ttp_lightning.models.weights.state_dicts import load_matching_weights
from ttp_lightning.models.weights.torch_files import WeightsMismatch, read_checkpoint

WEIGHTS_KEY_REMEDY = "Add weights_key to the model card, with one of these names as its value."


def load_custom_model(name: str, trust: Trust) -> FrozenModel:
    """Load the model of a card path or `hf:` name. Its code runs only if `trust` covers it."""
    card = read_card(name)
    try:
        return _ModelBuilder(name, card, trust).build()
    except UserError:
        raise
    except Exception as error:  # A user's code can fail in any way.
        raise UserError(f"{name} could not be loaded and run: {format_error(error)}") from error


@dataclass(frozen=True)
class _ModelBuilder:
    name: str
    card: Card
    trust: Trust

    @property
    def class_count(self) -> int:
        return len(get_class_table(self.card.classes).targets)

    @property
    def owners(self) -> list[Source]:
        """Trusting a card trusts everything that it names."""
        return [] if self.name.startswith(HUB_PREFIX) else [Path(self.name)]

    def build(self) -> FrozenModel:
        card = self.card
        if card.timm:
            model = self._build_timm(card.timm)
        elif card.factory:
            model = self._build_factory(card.factory)
        elif card.exported:
            model = self._build_exported(card.exported)
        elif card.onnx:
            model = self._build_onnx(card.onnx)
        else:
            model = self._build_hub(str(card.hugging_face))
        # Uncentered, a logit loss over few classes is minimized by raising all logits together.
        model.center_outputs = get_class_table(card.classes).is_custom
        return model

    def _build_timm(self, architecture: str) -> FrozenModel:
        card, config = self.card, timm.get_pretrained_cfg(architecture)
        if config is None:
            raise UserError(f"{self.name}: timm has no architecture '{architecture}'.")
        options = {"img_size": card.size} if config.fixed_input_size and card.size else {}
        network, channels = self._load_timm_network(architecture, options)
        # timm's data loader averages its RGB statistics for one channel.
        mean, std = (v if channels == 3 else (fmean(v),) for v in (config.mean, config.std))
        model = self._freeze_network(
            network, Preprocessing(config.input_size[-1], mean, std), [channels]
        )
        if model.size == PAPER_SIZE and not config.fixed_input_size:
            # Without `size`, a generator is scored at 224 pixels whatever its training size.
            model.window_working_sizes = (PAPER_SIZE,) if card.size else range(MAX_SIZE + 1)
        return model

    def _load_timm_network(self, architecture: str, options: dict) -> tuple[nn.Module, int]:
        """Return the variant that the weights fit, and its number of input channels."""
        assert self.card.weights is not None
        checkpoint = read_checkpoint(self.card.weights, self.trust, self.owners)
        channel_counts = self._list_channel_counts(self.card.mean, self.card.std)
        output_counts = (2, 1) if self.class_count == 2 else (self.class_count,)
        errors = []
        for channels, output_count in product(channel_counts, output_counts):
            arguments = {"num_classes": output_count, "in_chans": channels, **options}
            if self.card.stage is None:
                network = timm.create_model(architecture, **arguments)
            else:
                network = TruncatedClassifier(architecture, self.card.stage, **arguments)
            try:
                self._load_weights(network, checkpoint)
                return network, channels
            except WeightsMismatch as error:
                errors.append(error)
        raise errors[0]

    def _build_factory(self, factory: str) -> FrozenModel:
        directory, module_name = Path(self.name).parent, factory.partition(":")[0]
        source_path = directory / f"{module_name.replace('.', '/')}.py"
        require_trust(
            self.trust, [*self.owners, source_path], f"Loading {self.name} runs its code."
        )
        scope = ImportScope(directory)
        with scope:
            network = pkgutil.resolve_name(factory)()
            if not isinstance(network, nn.Module):
                raise UserError(f"{factory} returns {type(network).__name__}, not an nn.Module.")
            # It would move the inputs to a GPU, whichever device the command uses.
            if isinstance(network, nn.DataParallel):
                network = network.module
            if self.card.weights:
                checkpoint = read_checkpoint(self.card.weights, self.trust, self.owners)
                self._load_weights(network, checkpoint)
            model = self._freeze_network(network)
        scope.attach(model)
        return model

    def _build_exported(self, path: Path) -> FrozenModel:
        if detect_format(path) != "exported":
            raise UserError(
                f"{path} is not a program from torch.export.save. For a state dict, use a card "
                "with timm or factory, and weights."
            )
        require_trust(self.trust, [*self.owners, path], f"Loading {self.name} runs its code.")
        return self._freeze_network(ExportedClassifier(torch.export.load(path), self.class_count))

    def _build_onnx(self, path: Path) -> FrozenModel:
        network = OnnxClassifier(path, self.class_count)
        model = self._freeze_network(network)
        # The network has no state dict. Exporters write large weights to FILE.data.
        files = filter(Path.is_file, (path, path.with_name(f"{path.name}.data")))
        model.weights_digest = compute_digest(list(map(compute_file_digest, files)))
        return model

    def _build_hub(self, location: str) -> FrozenModel:
        card, source = self.card, HubModel(location, self.trust, self.owners)
        network = source.load_network()
        defaults = None if card.size and card.mean and card.std else source.measure_preprocessing()
        return self._freeze_network(
            HubClassifier(network, bool(defaults and defaults.is_bgr)), defaults
        )

    def _load_weights(self, network: nn.Module, checkpoint: dict) -> None:
        card = self.card
        error_prefix = (
            f"{card.weights} does not fit {card.timm or card.factory} with "
            f"{self.class_count} classes"
        )
        load_matching_weights(
            network, checkpoint, error_prefix, card.weights_key, WEIGHTS_KEY_REMEDY
        )

    def _list_channel_counts(self, *statistics: Sequence[float] | None) -> Sequence[int]:
        """Return the numbers of input channels that the card allows, in the order to try."""
        if self.card.channels:
            return [self.card.channels]
        return [3] if any(len(set(values or ())) > 1 for values in statistics) else [3, 1]

    def _freeze_network(
        self,
        network: nn.Module,
        defaults: Preprocessing | None = None,
        channel_counts: Sequence[int] = (),
    ) -> FrozenModel:
        """Return the model with the first number of channels that `network` runs on."""
        size, *statistics = (
            getattr(self.card, key) or getattr(defaults, key) for key in ("size", "mean", "std")
        )
        errors = []
        for channels in channel_counts or self._list_channel_counts(*statistics):
            mean, std = ((values * channels)[:channels] for values in statistics)
            model = FrozenModel(
                network,
                self.name,
                mean,
                std,
                size,
                fixed_size=True,
                is_optimizable=bool(self.card.timm),
            )
            try:
                model.output_adapter = self._detect_adapter(model)
                return model
            except UserError as error:
                errors.append(error)
        raise UserError("\n".join(dict.fromkeys(map(str, errors)))) from errors[0]

    def _detect_adapter(self, model: FrozenModel) -> OutputAdapter:
        generator = torch.Generator().manual_seed(0)
        inputs = model.preprocess(torch.rand(2, 3, model.size, model.size, generator=generator))
        try:
            return detect_adapter(model.network, inputs, self.class_count)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from error
        except Exception as error:  # A user's code can fail in any way.
            raise UserError(
                f"{self.name} could not be run on inputs of shape {list(inputs.shape[1:])}: "
                f"{format_error(error)}. Check size and channels in its card."
            ) from error
