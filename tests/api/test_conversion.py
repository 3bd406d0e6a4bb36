"""`convert` with the shipped zero-shot systems, on single recordings and on directories."""

import numpy as np
import pytest

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    SOURCE_PATH,
    compute_band_envelopes,
    encode_audio,
    make_harmonic_tone,
    make_multichannel,
    make_noise,
    measure_envelope_distance_db,
    measure_level_db,
    measure_semitone_shift,
)
from vchub import Audio, CancelledError, VchubError, convert, read_audio


def compute_long_term_spectrum_db(audio):
    """Return the mean band envelope of the louder half of the frames."""
    envelopes = compute_band_envelopes(audio)
    frame_peaks = envelopes.amax(1)
    return envelopes[frame_peaks > frame_peaks.median()].mean(0)


def measure_timbre_distance_db(first, second):
    difference = compute_long_term_spectrum_db(first) - compute_long_term_spectrum_db(second)
    return float(difference.abs().mean())


@pytest.fixture(scope="module")
def short_source(source_audio):
    return Audio(
        source_audio.samples[source_audio.rate // 2 : 2 * source_audio.rate], source_audio.rate
    )


@pytest.fixture(scope="module")
def short_reference():
    reference = read_audio(REFERENCE_PATH)
    return Audio(reference.samples[: 2 * reference.rate], reference.rate)


def test_myna_converts_pitch_and_timbre_and_keeps_duration_and_loudness(
    source_audio, converted_audio
):
    assert converted_audio.seconds == pytest.approx(source_audio.seconds, abs=1e-3)
    assert measure_level_db(converted_audio) == pytest.approx(
        measure_level_db(source_audio), abs=0.5
    )
    assert abs(measure_semitone_shift(converted_audio, REFERENCE_PATH)) < 1
    source_distance_db = measure_timbre_distance_db(source_audio, REFERENCE_PATH)
    assert measure_timbre_distance_db(converted_audio, REFERENCE_PATH) < 0.7 * source_distance_db


def test_output_is_determined_by_the_seed(short_source, short_reference, tmp_path):
    reference_path = short_reference.save(tmp_path / "reference.wav")
    expected = convert(short_source, voice=reference_path, fit_steps=2).samples
    # Audio in memory has a different cache key from its file, so the voice is adapted again.
    repeated = convert(short_source, voice=read_audio(reference_path), fit_steps=2)
    reseeded = convert(short_source, voice=reference_path, fit_steps=2, seed=1)
    assert np.array_equal(repeated.samples, expected)
    assert not np.array_equal(reseeded.samples, expected)


@pytest.mark.parametrize("system", ["myna", "pitch-shift"])
@pytest.mark.parametrize("semitones", [-4, 0, 5])
def test_semitones_are_relative_to_the_reference_f0(system, semitones):
    output = convert(SOURCE_PATH, voice=REFERENCE_PATH, system=system, semitones=semitones)
    assert measure_semitone_shift(REFERENCE_PATH, output) == pytest.approx(semitones, abs=1)


def test_baselines_need_no_reference(source_audio):
    assert np.array_equal(convert(SOURCE_PATH, system="source").samples, source_audio.samples)
    shifted = convert(SOURCE_PATH, system="pitch-shift", semitones=7)
    assert measure_semitone_shift(source_audio, shifted) == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize(
    ("filename", "codec", "sample_rate", "gains", "max_distance_db", "level_tolerance_db"),
    [
        ("antiphase.wav", "pcm_s24le", 192_000, (1, -1), 0.5, 0.5),
        ("right-only.flac", "flac", 44_100, (0, 1), 0.5, 0.5),
        ("quiet.wav", "pcm_f32le", 48_000, (0.003,), 0.5, 0.5),
        ("lossy.mp3", "libmp3lame", 44_100, (1, 1), 1, 0.5),
        ("lossy.webm", "libopus", 48_000, (1,), 1, 0.5),
        # An output that does not clip cannot be as loud as a heavily clipped source.
        ("clipped.wav", "pcm_s16le", 22_050, (5,), 2.5, 4),
        ("narrowband.wav", "pcm_s16le", 8_000, (1,), 3, 0.5),
    ],
)
def test_output_is_robust_to_the_source_encoding(
    tmp_path,
    source_audio,
    converted_audio,
    filename,
    codec,
    sample_rate,
    gains,
    max_distance_db,
    level_tolerance_db,
):
    source = make_multichannel(source_audio.resample(sample_rate), *gains)
    source_path = encode_audio(tmp_path / filename, source, codec)
    output_path = convert(source_path, tmp_path / "out.wav", voice=REFERENCE_PATH)
    assert measure_envelope_distance_db(output_path, converted_audio) < max_distance_db
    expected_level_db = measure_level_db(source_path)
    assert measure_level_db(output_path) == pytest.approx(expected_level_db, abs=level_tolerance_db)
    assert np.abs(read_audio(output_path).samples).max() < 0.99


def test_pauses_stay_silent_with_a_noisy_reference(source_audio):
    reference = read_audio(REFERENCE_PATH)
    noise = make_noise(reference.seconds, 0.01, reference.rate)
    noisy_reference = Audio(reference.samples + noise.samples, reference.rate)
    pause_seconds = 24  # The middle one of three segments, with its context, is then all silence.
    source = np.concatenate(
        [source_audio.samples, np.zeros(pause_seconds * source_audio.rate), source_audio.samples]
    )
    output = convert(Audio(source, source_audio.rate), voice=noisy_reference, fit_steps=0)
    pause_start = round((source_audio.seconds + 0.5) * output.rate)
    pause = output.samples[pause_start : pause_start + (pause_seconds - 1) * output.rate]
    assert np.abs(pause).max() < 1e-3


def test_long_speech_is_consistent_across_segments(source_audio, converted_audio):
    repeat_count = 7  # Three segments and two F0 chunks, with boundaries inside an utterance.
    period_samples = 6 * converted_audio.rate
    period = np.pad(source_audio.resample(converted_audio.rate).samples, (0, period_samples))[
        :period_samples
    ]
    output = convert(
        Audio(np.tile(period, repeat_count), converted_audio.rate), voice=REFERENCE_PATH
    )
    for repetition in output.samples.reshape(repeat_count, period_samples):
        assert measure_envelope_distance_db(Audio(repetition, output.rate), converted_audio) < 1.5


def test_single_word_keeps_its_loudness(source_audio):
    word = Audio(
        source_audio.samples[source_audio.rate // 2 : source_audio.rate], source_audio.rate
    )
    output = convert(word, voice=REFERENCE_PATH)
    assert output.samples.std() == pytest.approx(word.samples.std(), rel=0.03)


def test_sparse_speech_within_long_noise_keeps_its_loudness(short_source):
    # Speech is under 5% of the frames, so the 95th percentile of their power is noise.
    samples = make_noise(30 * short_source.seconds, 1e-3, short_source.rate).samples
    samples[: len(short_source.samples)] += short_source.samples
    output = convert(Audio(samples, short_source.rate), voice=REFERENCE_PATH)
    speech = Audio(output.samples[: round(short_source.seconds * output.rate)], output.rate)
    assert measure_level_db(speech) == pytest.approx(measure_level_db(short_source), abs=0.5)


def test_voice_cache_is_keyed_by_contents_not_path(tmp_path):
    path = tmp_path / "voice.flac"
    outputs = []
    for reference_path in (REFERENCE_PATH, OTHER_REFERENCE_PATH):
        path.write_bytes(reference_path.read_bytes())
        outputs.append(convert(SOURCE_PATH, voice=path, system="pitch-shift"))
    assert measure_semitone_shift(outputs[1], outputs[0]) > 5


@pytest.mark.parametrize(
    ("parameter", "audio", "reason"),
    [
        ("source", make_noise(3, 0), "silent"),
        ("source", make_noise(3, 2e-5), "silent"),
        ("source", make_harmonic_tone(120, 0.1), "too short"),
        ("voice", make_noise(5, 0), "silent"),
        ("voice", make_harmonic_tone(120, 0.5), "too short"),
        ("voice", make_noise(8), "no speech"),
        ("voice", make_harmonic_tone(220, 8), "no speech"),
    ],
)
def test_unusable_audio_is_rejected_and_nothing_is_written(tmp_path, parameter, audio, reason):
    arguments = {"source": SOURCE_PATH, "voice": REFERENCE_PATH}
    arguments[parameter] = audio.save(tmp_path / "bad.wav")
    with pytest.raises(VchubError, match=f"bad.wav.*{reason}"):
        convert(output=tmp_path / "out.wav", **arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.wav"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"system": "parrot"}, "choose from myna"),
        ({"system": "kokoro-myna"}, "converts no recording; choose from myna"),
        ({"system": "knn-vc", "singing": True}, "does not convert singing; choose from myna"),
        ({"voice": None}, "needs a voice"),
        ({"semitones": 99}, "from -24 to 24"),
        ({"semitones": float("nan")}, "from -24 to 24"),
        ({"seed": 1.5}, "whole number"),
        ({"tempo": 2}, "no option tempo"),
        ({"device": "abacus"}, "no device"),
        ({"output": "out.xyz"}, "must end in"),
        ({"output": "x" * 300 + ".wav"}, "Cannot write"),
        ({"output": SOURCE_PATH / "out.wav"}, "not a directory"),
        ({"format": "flac"}, "format=flac applies only to a directory"),
        ({"ranges": [(1, None)]}, "time range"),
        ({"weights": SOURCE_PATH}, "neither a directory"),
        ({"system": "source", "weights": "mine"}, "no weights"),
    ],
)
def test_invalid_argument_raises_a_descriptive_error(arguments, message):
    with pytest.raises(VchubError, match=message):
        convert(SOURCE_PATH, **{"voice": REFERENCE_PATH} | arguments)


@pytest.mark.parametrize(
    "output_name", ["source.flac", "voice.flac", "link.flac", "new/../voice.flac"]
)
def test_output_cannot_overwrite_an_input(tmp_path, output_name):
    source_path = SOURCE_PATH.copy(tmp_path / "source.flac")
    reference_path = REFERENCE_PATH.copy(tmp_path / "voice.flac")
    (tmp_path / "link.flac").hardlink_to(source_path)
    with pytest.raises(VchubError, match="one of the inputs"):
        convert(source_path, tmp_path / output_name, voice=reference_path)


@pytest.mark.parametrize(
    ("stage", "fit_steps"),
    # No other test uses one step with this reference, so that voice is not yet cached.
    [("Reading", 0), ("Fitting the voice", 1), ("Converting", 0), ("Saving", 0)],
)
def test_cancellation_at_any_stage_leaves_no_file(
    tmp_path, short_source, short_reference, stage, fit_steps
):
    def cancel_at_stage(fraction, current_stage):
        if current_stage == stage:
            raise CancelledError

    arguments = {"voice": short_reference, "fit_steps": fit_steps, "progress": cancel_at_stage}
    with pytest.raises(CancelledError):
        convert(short_source, tmp_path / "out.wav", **arguments)
    assert not list(tmp_path.iterdir())


def test_progress_is_monotonic(short_source, short_reference):
    fractions = []
    convert(
        short_source,
        voice=short_reference,
        fit_steps=3,
        progress=lambda fraction, stage: fractions.append(fraction),
    )
    assert fractions == sorted(fractions)
    assert 0.9 < fractions[-1] <= 1


def test_directory_is_mirrored_and_conversion_continues_after_a_bad_file(tmp_path, source_audio):
    for filename in ["take.wav", "take.mp3", "day 2/v1.2.flac"]:
        source_audio.save(tmp_path / filename)
    (tmp_path / "broken.wav").write_text("not audio")
    output_directory = tmp_path / "out"
    for _ in range(2):  # The second run must not treat the first run's outputs as sources.
        with pytest.raises(VchubError, match=r"(?s)1 of 4.*broken.wav"):
            convert(tmp_path, output_directory, system="source", format="flac")
    output_names = {
        path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*.flac")
    }
    assert output_names == {"take.wav.flac", "take.mp3.flac", "day 2/v1.2.flac"}
    with pytest.raises(VchubError, match="it is the source directory"):
        convert(tmp_path, tmp_path, system="source")


def test_source_within_the_output_directory_is_not_overwritten(tmp_path, source_audio):
    (tmp_path / "raw").mkdir()
    for filename in ["take.wav", "raw/take.wav"]:
        encode_audio(tmp_path / filename, source_audio, "pcm_s16le")
    with pytest.raises(VchubError, match="one of the inputs"):
        convert(tmp_path, tmp_path / "raw", system="source")


@pytest.mark.parametrize("is_audio", [True, False])
def test_directory_conversion_does_not_overwrite_unrelated_files(tmp_path, source_audio, is_audio):
    for filename in ("a.flac", "sub/b.flac"):
        source_audio.save(tmp_path / "in" / filename)
    existing_path = tmp_path / "out" / "sub" / "b.wav"
    existing_path.parent.mkdir(parents=True)
    if is_audio:
        encode_audio(existing_path, source_audio, "pcm_s16le")
    else:
        existing_path.write_bytes(b"notes")
    expected = existing_path.read_bytes()
    with pytest.raises(VchubError, match=r"vchub did not make \(sub.b\.wav\)"):
        convert(tmp_path / "in", tmp_path / "out", system="source")
    assert existing_path.read_bytes() == expected
    assert list((tmp_path / "out").rglob("*.*")) == [existing_path]


@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "m4a"])
def test_directory_conversion_replaces_its_earlier_outputs(tmp_path, source_audio, extension):
    source_audio.save(tmp_path / "in" / "a.flac")
    output_path = read_audio(REFERENCE_PATH).save(tmp_path / "out" / f"a.{extension}")
    actual = convert(tmp_path / "in", output_path.parent, system="source", format=extension)
    assert actual == [output_path]
    assert read_audio(output_path).seconds == pytest.approx(source_audio.seconds, abs=0.01)
