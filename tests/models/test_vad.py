"""Which sources are accepted as speech."""

import io

import numpy as np
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, make_harmonic_tone, make_noise
from vchub import Audio, VchubError, convert, read_audio
from vchub.audio import Recording, collect_warnings
from vchub.errors import ErrorCode
from vchub.evaluation.suites.degradation import AudioDegrader
from vchub.models.vad import check_has_speech


@pytest.fixture(scope="module")
def whisper():
    return AudioDegrader(None).apply_condition("whisper", SOURCE_PATH)


def assert_no_speech_detected(source):
    with pytest.raises(VchubError, match="no speech detected") as error_info:
        check_has_speech(Recording(source), lambda: None)
    assert error_info.value.code is ErrorCode.NO_SPEECH


@pytest.mark.parametrize(
    "arguments",
    [
        {"voice": REFERENCE_PATH},
        {"voice": REFERENCE_PATH, "singing": True},
        {"describe": "a calm older man"},
        {"emotion": "sad"},
        {"system": "pitch-shift", "ranges": "0.5-2.5"},
    ],
    ids=["voice", "singing", "description", "emotion", "range"],
)
def test_white_noise_is_rejected_in_every_task(tmp_path, arguments):
    source_path = make_noise(3).save(tmp_path / "noise.wav")
    with pytest.raises(VchubError, match=r"noise\.wav: no speech detected\.$"):
        convert(source_path, tmp_path / "output.wav", **arguments)
    assert list(tmp_path.iterdir()) == [source_path]


@pytest.mark.parametrize("sample_rate", [8_000, 44_100, 384_000])
@pytest.mark.parametrize("exponent", [0, 0.5, 1], ids=["white", "pink", "brown"])
def test_colored_noise_is_rejected(sample_rate, exponent):
    spectrum = np.fft.rfft(make_noise(2, rate=sample_rate).samples)
    samples = np.fft.irfft(spectrum / np.arange(1, len(spectrum) + 1) ** exponent)
    assert_no_speech_detected(Audio(0.1 * samples / samples.std(), sample_rate))


def test_noise_between_silences_is_rejected():
    assert_no_speech_detected(Audio(np.pad(make_noise(2).samples, 16_000), 16_000))


def test_whispered_sung_quiet_noisy_and_late_speech_is_accepted(whisper):
    speech = read_audio(SOURCE_PATH)
    noise = make_noise(speech.seconds, speech.samples.std(), speech.rate).samples
    sources = [
        whisper,
        Audio(whisper.samples[16_000:20_800], 16_000),
        make_harmonic_tone(1000),
        Audio(speech.samples / 500, speech.rate),
        Audio(speech.samples + noise, speech.rate),
        Audio(np.concatenate([noise, noise, noise, speech.samples[: speech.rate]]), speech.rate),
    ]
    for source in sources:
        assert convert(source, system="source").seconds == pytest.approx(source.seconds)


def test_whisper_that_the_vad_misses_is_converted_with_a_warning(whisper):
    with collect_warnings() as messages:
        output = convert(Audio(whisper.samples[:20_000], 16_000, "aside"), system="source")
    assert output.seconds == 1.25
    assert messages == ["aside: no speech detected; it was converted in case it is a whisper."]


@pytest.mark.parametrize(("rms", "message"), [(0.1, "no speech detected"), (0, "it is silent")])
def test_stream_rejects_a_file_without_speech_but_not_live_input(tmp_path, rms, message):
    source = make_noise(1.1, rms)
    with pytest.raises(VchubError, match=message):
        vchub.stream(source, tmp_path / "output.wav", voice=REFERENCE_PATH)
    assert not list(tmp_path.iterdir())

    pcm_bytes = (source.samples * 32767).astype("<i2").tobytes()
    output = io.BytesIO()
    vchub.stream(io.BytesIO(pcm_bytes), output, voice=REFERENCE_PATH)
    assert len(output.getvalue()) == len(pcm_bytes)


@pytest.mark.corpus
def test_recorded_singing_is_accepted_and_recorded_noise_is_rejected(corpus):
    for path in sorted((corpus / "singing").rglob("*.opus"))[::6]:
        check_has_speech(Recording(path), lambda: None)
    for path in (corpus / "rooms" / "noise").iterdir():
        assert_no_speech_detected(path)
