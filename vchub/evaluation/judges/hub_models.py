"""Judges that wrap any transformers model of a class: CTC, x-vector or audio classification."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, override

import torch
import transformers
from torch import Tensor

from vchub.dsp.constants import SAMPLE_RATE
from vchub.errors import VchubError
from vchub.evaluation.judges.base import Judge, Prediction
from vchub.evaluation.judges.clip import Clip
from vchub.utils.hub import load_offline_first, parse_model_id

CTC_WORD_DELIMITER = "|"


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Disable the warnings and progress bars of transformers, and restore them on exit."""
    verbosity = transformers.logging.get_verbosity()
    had_progress_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_progress_bars:
            transformers.logging.enable_progress_bar()


def load_pretrained(loader_class: Any, model: str, **options: Any) -> Any:
    """Call `loader_class.from_pretrained` at the revision in `model`, without remote code."""
    repository, revision = parse_model_id(model)

    def load_component(local_files_only: bool) -> Any:
        return loader_class.from_pretrained(
            repository,
            revision=revision,
            local_files_only=local_files_only,
            trust_remote_code=False,
            **options,
        )

    with silence_transformers():
        return load_offline_first(model, load_component, loader_class.__name__)


def load_pretrained_network(model_class: Any, model: str, **options: Any) -> Any:
    """Load a network in evaluation mode.

    Raises:
        VchubError: If the checkpoint lacks parameters, which transformers would leave random.
    """
    network, loading_info = load_pretrained(model_class, model, output_loading_info=True, **options)
    # The mask embedding is used only in training.
    missing_keys = [key for key in loading_info["missing_keys"] if "masked_spec" not in key]
    if missing_keys:
        raise VchubError(
            f"Cannot load {model}: it was not trained for this judge's task "
            f"(it has no {min(missing_keys)})."
        )
    return network.eval()


class TransformersJudge(Judge):
    """A judge that loads a network of `model_class` with its feature extractor."""

    model_class: ClassVar[Any]

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        # Always float32: bfloat16 changes a recognizer's transcript of a few clips.
        network = load_pretrained_network(self.model_class, model, dtype=torch.float32)
        self.network = network.to(device)
        self.feature_extractor = load_pretrained(transformers.AutoFeatureExtractor, model)

    def _extract_features(self, waveform: Tensor) -> Any:
        features = self.feature_extractor(
            waveform.cpu().numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        return features.to(self.device)

    def _run_network(self, waveform: Tensor) -> Any:
        return self.network(**self._extract_features(waveform))


class CtcJudge(TransformersJudge):
    """Predicts `text` by greedy CTC decoding. An ASCII vocabulary supports only English."""

    model_class = transformers.AutoModelForCTC

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self.tokenizer = load_pretrained(transformers.AutoTokenizer, model)
        self.is_english_only = all(token.isascii() for token in self.tokenizer.get_vocab())

    @override
    def observe(self, clip: Clip) -> Prediction:
        if self.is_english_only and clip.language != "en":
            return {"text": None}
        return {"text": " ".join(map(self._transcribe_utterance, clip.iter_utterances()))}

    def _transcribe_utterance(self, waveform: Tensor) -> str:
        token_ids = self._run_network(waveform).logits[0].argmax(1)
        # `skip_special_tokens` would remove the blanks that separate double letters too early.
        text = self.tokenizer.decode(token_ids)
        for special_token in set(self.tokenizer.all_special_tokens) - {CTC_WORD_DELIMITER}:
            text = text.replace(special_token, "")
        return text


class XVectorJudge(TransformersJudge):
    """Predicts a speaker `embedding`."""

    model_class = transformers.AutoModelForAudioXVector

    @override
    def observe(self, clip: Clip) -> Prediction:
        return {"embedding": self.average_over_windows(clip, self._compute_embedding)}

    def _compute_embedding(self, waveform: Tensor) -> Tensor:
        return self._run_network(waveform).embeddings


class AudioClassifierJudge(TransformersJudge):
    """Predicts class probabilities (`chances`) under the model's own labels."""

    model_class = transformers.AutoModelForAudioClassification

    @override
    def observe(self, clip: Clip) -> Prediction:
        probabilities = self.average_over_windows(clip, self._compute_probabilities)
        labels = self.network.config.id2label
        return {"chances": {labels[index]: value for index, value in enumerate(probabilities)}}

    def _compute_probabilities(self, waveform: Tensor) -> Tensor:
        return self._run_network(waveform).logits.float().softmax(1)
