"""Conversion with the bundled Vec-Tok-VC+ weights, and with kNN-VC, its teacher."""

import pytest
import torch

import vchub
from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    SOURCE_PATH,
    load_waveform,
    measure_level_db,
    measure_semitone_shift,
)
from vchub import convert, read_audio
from vchub.dsp.loudness import normalize_rms
from vchub.models.bottleneck import extract_bottleneck_features
from vchub.models.content_encoder import load_content_encoder
from vchub.nn.kmeans import find_nearest_centroids
from vchub.registry import find_card
from vchub.systems.vec_tok.converter import VecTokConverter
from vchub.systems.vec_tok.model import SYSTEM_NAME
from vchub.utils.progress import ignore_progress

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def converter():
    return VecTokConverter(find_card(SYSTEM_NAME).weights, CPU)


@pytest.mark.parametrize(("system", "max_wer"), [(SYSTEM_NAME, 0.2), ("knn-vc", 0.5)])
def test_output_has_the_source_words_and_the_reference_voice(source_audio, system, max_wer):
    output = convert(SOURCE_PATH, voice=REFERENCE_PATH, system=system)
    assert output.seconds == pytest.approx(source_audio.seconds, abs=0.001)
    assert measure_level_db(output) == pytest.approx(measure_level_db(SOURCE_PATH), abs=0.5)
    assert abs(measure_semitone_shift(output, REFERENCE_PATH)) < 2.5
    scores = vchub.score_clip(
        output, source=SOURCE_PATH, reference=REFERENCE_PATH, language="en", metrics="wer,secs"
    )
    assert scores["secs"] > scores["leak"] + 0.1
    assert scores["wer"] < max_wer


def test_prompt_is_limited_to_three_seconds(converter):
    reference = read_audio(OTHER_REFERENCE_PATH).resample(16_000)
    assert reference.seconds > 6
    assert len(converter.prepare(reference, {}, ignore_progress).mel) == 300


def test_residual_codebook_reduces_quantization_error(converter):
    decoupler = converter.network.decoupler
    assert len(decoupler.codebook) == 1024
    assert len(decoupler.residual_codebook) == 256

    content, _ = load_content_encoder(CPU)(normalize_rms(load_waveform(SOURCE_PATH)))
    frames = extract_bottleneck_features(content)
    first_stage_frames = decoupler.codebook[find_nearest_centroids(frames, decoupler.codebook)]
    first_stage_error = (first_stage_frames - frames).square().mean()
    two_stage_error = (decoupler(frames) - frames).square().mean()
    assert 0 < two_stage_error < 0.8 * first_stage_error
