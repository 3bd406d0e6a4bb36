"""The interface between a trainable system and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn

from vchub.nn.optimizers import create_muon_optimizers
from vchub.training.discriminator import DISCRIMINATOR_LEARNING_RATE_SCALE, Discriminator
from vchub.training.feature_cache import MAX_CONTENT_VARIANTS, CachedSpeaker

type AuxiliaryData = Mapping[str, Path]  # The inputs given by `--with NAME=PATH`.


class Objective[Batch](nn.Module, ABC):
    """A network together with its batch sampler, losses, optimizers and training-only modules.

    A subclass's constructor takes an instance of its `config_type` as the only argument.

    Args:
        config: The training configuration. It has `steps`, `learning_rate`, and all fields of
            `model_config_type`.
        model_config_type: The dataclass from which `network_type` is built.
        network_type: The class of the network that is saved for inference.

    Attributes:
        config_type: A dataclass of numbers. Its fields are the settings that `--set` accepts.
        presets: Named groups of settings.
        inference_setting_names: The settings outside the model's configuration that inference
            depends on. They are stored in the weights' metadata.
        content_variant_count: How many variants of the content features the feature cache must
            hold. With 0, it holds only waveforms, and is filled on all CPU cores.
        requires_f0: True if the feature cache must hold F0 although `content_variant_count` is 0.
        requires_full_band: True if the feature cache must hold waveforms at `OUTPUT_SAMPLE_RATE`,
            with their usable bandwidth.
        auxiliary_digest_functions: The auxiliary data that the objective accepts, such as `rooms`,
            each with the function that hashes its contents.
        auxiliary_speakers: The speakers in the auxiliary data that it trains on. `setup_training`
            sets this.
        supports_prefetch: True if `sample_batch` uses no device and `forward` draws no random
            numbers, so that worker processes can prepare batches.
    """

    FORMAT_1_NAMES: ClassVar[Mapping[str, str]] = {"critic": "discriminator"}

    config_type: ClassVar[type[Any]]
    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {}
    inference_setting_names: ClassVar[tuple[str, ...]] = ()
    content_variant_count: ClassVar[int] = MAX_CONTENT_VARIANTS
    requires_f0: ClassVar[bool] = False
    requires_full_band: ClassVar[bool] = False
    auxiliary_digest_functions: ClassVar[Mapping[str, Callable[[Path], str]]] = {}
    auxiliary_speakers: Sequence[str] = ()
    supports_prefetch: ClassVar[bool] = False

    def __init__(
        self, config: Any, model_config_type: type[Any], network_type: type[nn.Module]
    ) -> None:
        super().__init__()
        self.config = config
        self.model_config = {
            field.name: getattr(config, field.name) for field in fields(model_config_type)
        }
        self.network: Any = network_type(model_config_type(**self.model_config))

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Create the optimizers at their peak learning rates, in the order of `state.pt`."""
        return create_muon_optimizers(self.network, self.config.learning_rate)

    def setup_training(
        self, speakers: Sequence[CachedSpeaker], auxiliary_data: AuxiliaryData
    ) -> None:
        """Load auxiliary data and fit codebooks, before the first step of a new or resumed run."""

    @abstractmethod
    def sample_batch(self, speakers: Sequence[CachedSpeaker], rng: np.random.Generator) -> Batch:
        """Sample a batch on the CPU, as tensors in arbitrarily nested tuples."""

    @abstractmethod
    def forward(self, batch: Batch, training_progress: float) -> dict[str, Tensor]:
        """Return weighted losses, which the trainer sums. Their names are the columns of the log.

        `training_progress` is the fraction of the steps that are complete, and 0 in validation.
        """


class AdversarialObjective[Batch](Objective[Batch]):
    """An objective that also trains `discriminator`, which a subclass's constructor sets."""

    discriminator: Discriminator
    discriminator_learning_rate_scale: ClassVar[float] = DISCRIMINATOR_LEARNING_RATE_SCALE

    @override
    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        learning_rate = self.discriminator_learning_rate_scale * self.config.learning_rate
        return [
            *self.create_generator_optimizers(),
            self.discriminator.create_optimizer(learning_rate),
        ]

    def create_generator_optimizers(self) -> list[torch.optim.Optimizer]:
        """Create the optimizers of all modules except the discriminator."""
        return super().create_optimizers()
