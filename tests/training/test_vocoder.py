"""The vocoder's features, batches and losses, and short runs of `train`."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from vchub import Audio, VchubError, read_audio
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_singing_f0
from vchub.dsp.full_band import OUTPUT_STFT, compute_log_bands
from vchub.dsp.mel import stft
from vchub.models.vocoder_network import VOCODER_NAME, VocoderConfig, VocoderNetwork
from vchub.models.weights import load_network
from vchub.training import trainer
from vchub.training.corpus import read_corpus
from vchub.training.feature_cache import cache_features
from vchub.training.vocoder import VocoderObjective, VocoderTrainingConfig
from vchub.training.vocoder_dataset import degrade_mel, sample_vocoder_batch
from vchub.training.vocoder_discriminator import LARGE_DISCRIMINATOR, WaveformDiscriminator
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY

CPU = torch.device("cpu")
C6_HZ = 1046.5
TINY_SETTINGS = {"width": 64, "blocks": 1, "subband_width": 4, "batch": 1}


def write_tone(path, f0_hz, sample_rate=OUTPUT_SAMPLE_RATE, seconds=2):
    """Write a sawtooth-like tone, with all the harmonics below the Nyquist frequency."""
    harmonics = np.arange(1, math.ceil(sample_rate / 2 / f0_hz))[:, None]
    phases = 2 * np.pi * f0_hz * harmonics * np.arange(round(seconds * sample_rate)) / sample_rate
    return Audio(0.1 * (np.sin(phases) / harmonics).sum(0), sample_rate).save(path)


def cache_full_band(corpus, directory, **arguments):
    return cache_features(
        corpus, directory, CPU, 0, requires_f0=True, requires_full_band=True, **arguments
    )


@pytest.fixture(scope="module")
def speakers(data_directory, cache_directory):
    return cache_full_band(read_corpus(data_directory), cache_directory)


@pytest.fixture(scope="module")
def wideband_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wideband")
    for name in ("american-man", "british-woman"):
        audio = read_audio(data_directory / name / "line.flac").resample(SAMPLE_RATE)
        audio.save(directory / name / "line.wav")
    return directory


def test_each_clip_has_its_own_bandwidth(tmp_path):
    paths = [write_tone(tmp_path / f"{rate}.wav", 210, rate) for rate in (16_000, 48_000)]
    [speaker] = cache_full_band({"tone": paths}, tmp_path)
    assert speaker.read_clip_ranges() == [range(100), range(100, 200)]
    assert speaker.read_waveform(0, 200).shape == (4 * OUTPUT_SAMPLE_RATE,)
    assert speaker.read_bandwidths(0, 100).unique().tolist() == [pytest.approx(7_400, abs=200)]
    assert speaker.read_bandwidths(100, 100).unique().tolist() == [pytest.approx(11_300, abs=400)]
    assert speaker.read_f0(0, 200).shape == (400,)


def test_singing_is_tracked_up_to_c6_in_a_file_of_its_own(tmp_path):
    corpus = {"soprano": [write_tone(tmp_path / "c6.wav", C6_HZ)]}
    cache_features(corpus, tmp_path, CPU, 0, requires_f0=True)
    cache_full_band(corpus, tmp_path)
    [singer] = cache_full_band(corpus, tmp_path, is_singing=True)
    assert len(list(tmp_path.glob("*.safetensors"))) == 3
    assert singer.read_f0(5, 90).tolist() == pytest.approx([C6_HZ] * 180, rel=0.005)


def test_speed_change_scales_f0_and_bandwidth_with_the_waveform(tmp_path):
    [speaker] = cache_full_band({"tone": [write_tone(tmp_path / "a.wav", 210, 16_000)]}, tmp_path)
    batch = sample_vocoder_batch([speaker] * 8, np.random.default_rng(0))
    speed_ratios = batch.f0_hz.median(1).values / 210
    assert speed_ratios.max() - speed_ratios.min() > 0.1
    expected_hz = speaker.read_bandwidths(0, 1) * speed_ratios
    torch.testing.assert_close(batch.bandwidth_hz, expected_hz, rtol=0.005, atol=0)
    for waveform, speed_ratio in zip(batch.waveform, speed_ratios.tolist(), strict=True):
        samples = Audio(waveform.numpy(), OUTPUT_SAMPLE_RATE).resample(SAMPLE_RATE).samples
        f0_hz = track_singing_f0(torch.from_numpy(samples)).median()
        assert float(f0_hz) == pytest.approx(210 * speed_ratio, rel=0.005)


def test_degraded_mel_is_smoother_and_keeps_its_level(speakers):
    waveform, f0_hz = speakers[0].read_waveform(20, 100), speakers[0].read_f0(20, 100)
    log_mel = compute_log_bands(stft(waveform[None], OUTPUT_STFT))[..., :128].clamp_min(-11.5)
    degraded = degrade_mel(log_mel, f0_hz[None], np.random.default_rng(0))
    assert float(degraded.mean()) == pytest.approx(float(log_mel.mean()), abs=0.02)
    assert 0.05 < (degraded - log_mel).abs().mean() < 0.4
    assert degraded.diff(dim=2).abs().mean() < 0.9 * log_mel.diff(dim=2).abs().mean()


def test_no_loss_depends_on_the_target_above_its_bandwidth(speakers):
    objective = VocoderObjective(VocoderTrainingConfig(**TINY_SETTINGS))
    batch = objective.sample_batch(speakers, np.random.default_rng(0))
    seconds = torch.arange(batch.waveform.shape[1], dtype=torch.float64) / OUTPUT_SAMPLE_RATE
    tone = 0.02 * (2 * math.pi * 9_000 * seconds).sin().float()

    @torch.no_grad()
    def compute_losses(waveform, bandwidth_hz):
        changes = {"waveform": waveform, "bandwidth_hz": torch.tensor([bandwidth_hz])}
        losses = objective(batch._replace(**changes), 0.5)
        return {name: float(loss) for name, loss in losses.items()}

    expected = compute_losses(batch.waveform, 7_500)
    assert compute_losses(batch.waveform + tone, 7_500) == pytest.approx(expected, rel=1e-3)
    full_band_loss = compute_losses(batch.waveform, 11_000)["mel"]
    assert compute_losses(batch.waveform + tone, 11_000)["mel"] > 1.1 * full_band_loss


def test_each_adversarial_loss_trains_only_its_own_network():
    torch.manual_seed(0)
    discriminator = WaveformDiscriminator(LARGE_DISCRIMINATOR)
    generated = (0.05 * torch.randn(1, 4800)).requires_grad_()
    losses = discriminator.compute_losses(generated, 0.05 * torch.randn(1, 4800), 1)
    (losses["adversarial"] + losses["feature_matching"]).backward()
    assert generated.grad.any()
    assert all(parameter.grad is None for parameter in discriminator.parameters())
    generated.grad = None
    losses["critic"].backward()
    assert generated.grad is None
    assert all(parameter.grad.any() for parameter in discriminator.parameters())


def test_run_with_singing_resumes_exactly_and_its_weights_load(
    train_on_samples, tmp_path, monkeypatch
):
    for name, f0_hz in {"alto": 330, "soprano": C6_HZ}.items():
        write_tone(tmp_path / "singing" / name / "a.wav", f0_hz)
    arguments = TINY_SETTINGS | {"steps": 4, "singing_probability": 0.5}
    arguments["materials"] = {"singing": tmp_path / "singing"}
    monkeypatch.setattr(trainer, "CHECKPOINT_STEPS", 2)
    write_training_state = trainer.write_training_state

    def also_write_second_step(path, state):
        write_training_state(path, state)
        if state.history["step"] == 2:
            write_training_state(tmp_path / "resumed" / path.name, state)

    monkeypatch.setattr(trainer, "write_training_state", also_write_second_step)
    run_directory = train_on_samples(VOCODER_NAME, tmp_path / "uninterrupted", **arguments)
    resumed_directory = train_on_samples(VOCODER_NAME, tmp_path / "resumed", **arguments)

    expected = torch.load(run_directory / "state.pt")["objective"]
    actual = torch.load(resumed_directory / "state.pt")["objective"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    with (run_directory / "log.csv").open() as file:
        *_, last_row = csv.DictReader(file)
    positive_columns = " ".join(name for name, value in last_row.items() if float(value) > 0)
    assert positive_columns == "step mel critic adversarial feature_matching validation"
    record = json.loads((run_directory / "training.json").read_text())
    assert {"alto", "soprano"} < set(record["training_speakers"])
    network = load_network(str(run_directory), VOCODER_NAME, VocoderNetwork, VocoderConfig, CPU)
    assert network.subband_head.weight.any()


def test_steps_reduce_the_mel_loss_of_a_batch(speakers):
    torch.manual_seed(0)
    objective = VocoderObjective(VocoderTrainingConfig(**TINY_SETTINGS, learning_rate=0.003))
    batch = objective.sample_batch(speakers, np.random.default_rng(0))
    optimizers = objective.create_optimizers()
    losses = []
    for _ in range(10):
        loss = objective(batch, 0.0)["mel"]
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]


def test_16_khz_corpus_can_only_fine_tune(train_on_samples, wideband_directory, tmp_path):
    arguments = {"data": wideband_directory, "steps": 1, "batch": 1}
    with pytest.raises(VchubError, match=r"bandwidth is 7,\d00 Hz, and at least 10,000 Hz"):
        train_on_samples(VOCODER_NAME, tmp_path, **arguments)
    initial_directory = BUNDLED_WEIGHTS_DIRECTORY / VOCODER_NAME
    train_on_samples(VOCODER_NAME, tmp_path, init=initial_directory, **arguments)
    actual, initial = (
        load_file(path / "model.safetensors") for path in (tmp_path, initial_directory)
    )
    torch.testing.assert_close(actual, initial, rtol=0, atol=0.002)


def test_singing_that_is_too_short_is_rejected(train_on_samples, tmp_path):
    for name in ("alto", "soprano"):
        write_tone(tmp_path / "singing" / name / "a.wav", 440, seconds=1.2)
    with pytest.raises(VchubError, match=r"no singer has 1\.44 s of usable audio"):
        train_on_samples(VOCODER_NAME, tmp_path, materials={"singing": tmp_path / "singing"})


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("singing_probability", "from 0 to 1"),
        ("large_discriminator", "from 0 to 1"),
        ("width", "at least 64"),
    ],
)
def test_setting_outside_its_limits_is_rejected(train_on_samples, tmp_path, name, limits):
    with pytest.raises(VchubError, match=f"{name} must be {limits}, not 2"):
        train_on_samples(VOCODER_NAME, tmp_path, **{name: 2})
