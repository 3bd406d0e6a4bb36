"""The frozen multilingual MiniLM that encodes voice descriptions, and its input validation."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from vchub.errors import VchubError
from vchub.nn.attention import attend_heads_fused, split_heads
from vchub.nn.checkpoints import read_tensors
from vchub.systems.dream.prompt_templates import list_prompt_phrases
from vchub.utils.hub import fetch_model_file
from vchub.utils.model_cache import MODEL_CACHE, cache_model

TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXT_EMBEDDING_SIZE = 384
TEXT_HEAD_SIZE = 32
LAYER_COUNT = 12
LAYER_NORM_EPSILON = 1e-12
MAX_TOKENS = 128
SPECIAL_TOKEN_COUNT = 2  # The start and end tokens.
UNKNOWN_TOKEN_ID = 3

# The tokenizer covers about 100 languages, but the model was distilled on only these. The last
# line has closely related languages, which the identifier often confuses with them.
SUPPORTED_LANGUAGES = frozenset(
    re.findall(
        r"\w+",
        """ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn
        mr ms my nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh
        an ary arz bs ext grc hbo lij nn oc pcm vec wuu yue zxx""",
    )
)
MAX_UNSUPPORTED_PROBABILITY = 0.97
WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
TRAINING_VOCABULARY = frozenset(WORD_PATTERN.findall(" ".join(list_prompt_phrases())))


class TextEncoder:
    """BERT inference directly on the checkpoint's tensors."""

    # On one CPU core, transformers.BertModel takes 5.8 s to import, load and encode a description,
    # against 1.5 s here. Later calls take 29 ms against 25 ms, and it uses 215 MB more memory.

    def __init__(self) -> None:
        self.weights_path = fetch_model_file(TEXT_MODEL, "model.safetensors")
        self.tokenizer = Tokenizer.from_file(str(fetch_model_file(TEXT_MODEL, "tokenizer.json")))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.weights, _ = read_tensors(self.weights_path, "encoder.layer.")
        for prefix in ("LayerNorm.", "position_embeddings.", "token_type_embeddings."):
            tensors, _ = read_tensors(self.weights_path, f"embeddings.{prefix}")
            self.weights |= {prefix + name: tensor for name, tensor in tensors.items()}

    def tokenize(self, text: str) -> list[int]:
        """Return the token IDs of `text`, without case or final punctuation.

        Raises:
            VchubError: If there are over `MAX_TOKENS` tokens, or over a third are unknown.
        """
        token_ids = self.tokenizer.encode(text.lower().rstrip(".!?。 ")).ids
        if len(token_ids) > MAX_TOKENS:
            raise VchubError(
                f"The description is too long: it has {len(token_ids)} tokens, "
                f"and the text encoder's limit is {MAX_TOKENS}."
            )
        if 3 * token_ids.count(UNKNOWN_TOKEN_ID) > len(token_ids) - SPECIAL_TOKEN_COUNT:
            raise VchubError(
                "The description is in a script that the text encoder does not support; "
                "try English."
            )
        return token_ids

    @torch.no_grad()
    def encode(self, token_ids: Sequence[Sequence[int]]) -> Tensor:
        """Encode a batch of token sequences of equal length.

        Returns:
            (batch, 1 + tokens, TEXT_EMBEDDING_SIZE): the mean-pooled sentence embedding, followed
            by each token's hidden state.
        """
        x = self._look_up_word_embeddings(torch.tensor(token_ids))
        x = x + self.weights["position_embeddings.weight"][: x.shape[1]]
        x = self._apply_layer_norm(x + self.weights["token_type_embeddings.weight"][0], "LayerNorm")
        for layer in range(LAYER_COUNT):
            query, key, value = (
                split_heads(self._apply_linear(x, f"{layer}.attention.self.{name}"), TEXT_HEAD_SIZE)
                for name in ("query", "key", "value")
            )
            attention_output = attend_heads_fused(query, key, value)
            x = self._add_and_normalize(x, attention_output, f"{layer}.attention.output")
            intermediate = F.gelu(self._apply_linear(x, f"{layer}.intermediate.dense"))
            x = self._add_and_normalize(x, intermediate, f"{layer}.output")
        return torch.cat([x.mean(1, keepdim=True), x], 1)

    def _look_up_word_embeddings(self, token_ids: Tensor) -> Tensor:
        """Read only the required rows of the 380 MB embedding table from disk."""
        unique_ids, inverse_indices = token_ids.unique(return_inverse=True)
        with safe_open(self.weights_path, "pt") as file:
            table = file.get_slice("embeddings.word_embeddings.weight")
            rows = torch.stack([table[token_id] for token_id in unique_ids.tolist()])
        return rows[inverse_indices]

    def _add_and_normalize(self, residual: Tensor, x: Tensor, name: str) -> Tensor:
        output = residual + self._apply_linear(x, f"{name}.dense")
        return self._apply_layer_norm(output, f"{name}.LayerNorm")

    def _apply_linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _apply_layer_norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, [TEXT_EMBEDDING_SIZE], weight, bias, LAYER_NORM_EPSILON)


def load_text_encoder() -> TextEncoder:
    """Return the cached text encoder, downloading it on first use."""
    return MODEL_CACHE.get_or_load(TEXT_MODEL, TextEncoder)


def validate_description_language(description: str) -> None:
    """Raise `VchubError` if `description` is almost certainly in an unsupported language."""
    description = description.lower()
    words = WORD_PATTERN.findall(description)
    # If a third of the words occur in training prompts, the language identifier is not loaded.
    if 3 * len(TRAINING_VOCABULARY.intersection(words)) >= max(1, len(words)):
        return
    ranking = _load_language_identifier().rank(description)
    unsupported_probability = sum(
        probability for language, probability in ranking if language not in SUPPORTED_LANGUAGES
    )
    if unsupported_probability > MAX_UNSUPPORTED_PROBABILITY:
        detected_language, _ = ranking[0]
        raise VchubError(
            f"The description seems to be in a language ({detected_language}) that the text "
            "encoder does not support; try English."
        )


@cache_model
def _load_language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
