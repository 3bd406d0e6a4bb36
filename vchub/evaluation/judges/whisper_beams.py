"""ASR by Whisper, with transformers' beam search and temperature fallback."""

import threading
from typing import Any, override

import torch
import transformers
from torch import Tensor

from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.judges.base import Prediction
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.hub_models import (
    TransformersJudge,
    load_pretrained,
    silence_transformers,
)
from vchub.evaluation.judges.whisper_fallback import (
    FALLBACK_TEMPERATURES,
    Hypothesis,
    Sampler,
    join_hypotheses,
    select_hypothesis,
)

BEAM_COUNT = 5


class SamplingProcessor(transformers.LogitsProcessor):
    """Masks all tokens but a sampled one. `do_sample` would draw from the global generator."""

    def __init__(self, temperature: float) -> None:
        self.sampler = Sampler(temperature)

    @override
    def __call__(self, input_ids: Any, scores: Any) -> Any:
        masked_scores = torch.full_like(scores, -torch.inf)
        masked_scores[0, self.sampler.sample_token(scores[0])] = 0
        return masked_scores


class BeamSearchWhisperJudge(TransformersJudge):
    """Predicts `text`, and whether decoding was `retried` or `looped`. It detects no language."""

    model_class = transformers.WhisperForConditionalGeneration

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self.tokenizer = load_pretrained(transformers.AutoTokenizer, model)
        self._generate_lock = threading.Lock()  # `generate` modifies the model's configuration.

    @override
    def observe(self, clip: Clip) -> Prediction:
        if f"<|{clip.language}|>" not in self.network.generation_config.lang_to_id:
            return {"text": None}
        with self._generate_lock, silence_transformers():
            return join_hypotheses(
                [self._transcribe_utterance(clip, waveform) for waveform in clip.iter_utterances()]
            )

    def _transcribe_utterance(self, clip: Clip, waveform: Tensor) -> tuple[Hypothesis, Hypothesis]:
        """Return the beam search's hypothesis and the selected one."""
        beam_hypothesis = self._decode_utterance(clip, waveform, num_beams=BEAM_COUNT)
        retries = (
            self._decode_utterance(
                clip, waveform, num_beams=1, logits_processor=[SamplingProcessor(temperature)]
            )
            for temperature in FALLBACK_TEMPERATURES
        )
        return beam_hypothesis, select_hypothesis(beam_hypothesis, retries)

    def _decode_utterance(self, clip: Clip, waveform: Tensor, **options: Any) -> Hypothesis:
        clip.checkpoint()
        features = self._extract_features(waveform)
        [tokens] = self.network.generate(
            **features, **options, return_timestamps=True, language=clip.language
        )
        config = self.network.generation_config
        prompt = [
            config.decoder_start_token_id,
            config.lang_to_id[f"<|{clip.language}|>"],
            config.task_to_id["transcribe"],
        ]
        max_length = self.network.config.max_target_positions
        sequence = tokens.new_tensor([*prompt, *tokens.tolist()][:max_length])
        return Hypothesis(
            self.tokenizer.decode(tokens, skip_special_tokens=True).strip(),
            self._compute_mean_log_probability(features, sequence),
            is_truncated=len(sequence) >= max_length - 1,
            audio_seconds=len(waveform) / SAMPLE_RATE,
        )

    def _compute_mean_log_probability(self, features: Any, sequence: Tensor) -> float:
        """Score `sequence` by teacher forcing."""
        logits = self.network(**features, decoder_input_ids=sequence[None, :-1]).logits[0]
        log_probabilities = logits.log_softmax(1).gather(1, sequence[1:, None])[:, 0]
        # These logits lack the timestamp rules, so only text tokens count.
        text_log_probabilities = log_probabilities[sequence[1:] < self.tokenizer.eos_token_id]
        return float(text_log_probabilities.sum()) / (len(text_log_probabilities) + 1)
