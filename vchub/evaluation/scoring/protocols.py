"""Published scoring protocols: their judges, text normalizer and averaging."""

from dataclasses import dataclass, field, replace

from vchub.errors import VchubError
from vchub.evaluation.judges.registry import JudgeCard


@dataclass(frozen=True)
class ScoringProtocol:
    """A published evaluation setup.

    Attributes:
        name: The value of `--protocol`.
        models: The model of each judge, by judge name. An empty string means the judge's default.
        normalizer: The name of the text normalizer that precedes WER and CER.
        is_pooled: Whether error rates are pooled over the corpus, or averaged over utterances.
        language: The language of cases that specify none. If it is empty, the language is detected.
        deviations: The differences from the published setup, besides `COMMON_DEVIATIONS`.
        loaders: Replacement loaders by judge name, where preprocessing or decoding differs.
    """

    name: str
    models: dict[str, str]
    normalizer: str
    is_pooled: bool
    language: str = ""
    deviations: str = ""
    loaders: dict[str, str] = field(default_factory=dict)

    def adapt_card(self, card: JudgeCard) -> JudgeCard:
        """Return `card` with the loader that preprocesses and decodes as this protocol does."""
        return replace(card, loader=self.loaders.get(card.name, card.loader))


# The texts of deviations are stored in results, where merging deduplicates them by equality.
COMMON_DEVIATIONS = (
    "Failed outputs count against a system instead of being skipped, clips over 30 s are heard "
    "whole, long stretches without speech are not transcribed, and audio is resampled with soxr."
)
PROTOCOLS = (
    ScoringProtocol(
        name="seed-tts-eval",
        models={"whisper": "openai/whisper-large-v3", "wavlm-large": ""},
        normalizer="seed-tts-eval",
        is_pooled=False,
        language="en",
        loaders={"whisper": "vchub.evaluation.judges.whisper:GreedyWhisperJudge"},
    ),
    ScoringProtocol(
        name="seed-tts-eval-zh",
        models={"seaco-paraformer": "", "wavlm-large": ""},
        normalizer="seed-tts-eval",
        is_pooled=False,
        language="zh",
        deviations=(
            "Chinese is simplified with OpenCC, on both sides. Spaces are not counted, and the "
            "recogniser adds no dither."
        ),
    ),
    ScoringProtocol(
        name="seed-vc",
        models={"ctc": "facebook/hubert-large-ls960-ft", "resemblyzer": "", "dnsmos": ""},
        normalizer="seed-vc",
        is_pooled=False,
        language="en",
        deviations=(
            "Similarity is Resemblyzer's, as in the published table. Apostrophes are deleted from "
            "both transcripts, where the recipe leaves them in the recogniser's."
        ),
    ),
    ScoringProtocol(
        name="versa",
        models={"whisper-beams": "", "espnet": "", "utmos": "", "dnsmos": ""},
        normalizer="whisper-basic",
        is_pooled=True,
        deviations=(
            "Whisper runs in transformers and in the case's language. Its temperature fallback is "
            "seeded, and keeps the likeliest attempt if none meets the thresholds. RawNet3's "
            "pooling divides by its own frame count, where ESPnet 202611 uses the frontend's."
        ),
        loaders={"dnsmos": "vchub.evaluation.judges.dnsmos:PeakNormalizedDnsmosJudge"},
    ),
)


def find_protocol(name: str) -> ScoringProtocol:
    """Return the protocol called `name`, or raise a `VchubError` that lists the valid names."""
    for protocol in PROTOCOLS:
        if protocol.name == name.strip().lower():
            return protocol
    valid_names = ", ".join(protocol.name for protocol in PROTOCOLS)
    raise VchubError(f"There is no protocol {name!r}; choose from {valid_names}.")
