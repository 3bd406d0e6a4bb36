"""Scoring protocols, against the published setups that they reproduce."""

import pytest
import torch

import vchub
from tests.helpers import tiny_models
from tests.helpers.audio import REFERENCE_PATH, SAMPLES_DIRECTORY, load_waveform
from vchub import VchubError
from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.cases import read_cases
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.scoring.config import ScoringConfig
from vchub.evaluation.scoring.inference import load_judge
from vchub.nn.devices import disable_tf32


def test_protocol_sets_judges_normalizer_and_averaging_and_notes_substitutions(tmp_path):
    cases = read_cases(SAMPLES_DIRECTORY / "cases.csv", needs_reference=True)[:2]
    table_path = tmp_path / "non_para_reconstruct_meta.lst"
    table_path.write_text(
        "".join(
            f"{case.id}|unused|{case.reference}|{case.get_field('text')}|{case.source}\n"
            for case in cases
        )
    )
    # Both outputs have the first case's text, so the cases' error rates differ.
    outputs_path = tmp_path / "outputs.scp"
    outputs_path.write_text("".join(f"{case.id} {cases[0].source}\n" for case in cases))
    tiny_models.write_wavlm_verifier_checkpoint(tmp_path / "verifier.pth")
    leaderboard = vchub.score(
        table_path,
        {"system": outputs_path},
        tmp_path / "run",
        protocol="seed-tts-eval",
        models={"whisper": "openai/whisper-tiny", "wavlm-large": tmp_path / "verifier.pth"},
    )
    scores, summary = leaderboard.scores(), leaderboard.table.loc["system"]
    assert list(leaderboard.results.stamp["judges"]) == ["whisper", "wavlm-large"]
    assert "leaves at nine so" in scores["said"][0]
    assert summary["wer"] == pytest.approx(scores["wer"].mean(), abs=1e-6)
    assert summary["wer"] != summary["wer_pooled"]
    assert "whisper uses whisper-tiny in place of openai/whisper-large-v3" in str(leaderboard)


def test_only_versa_peak_normalizes_before_dnsmos():
    """The expected scores are from `speechmos.dnsmos.run`, with and without VERSA's scaling."""
    clip = Clip(load_waveform(REFERENCE_PATH)[: int(2.5 * SAMPLE_RATE)] / 10)
    cache_keys = set()
    for protocol, expected_score in {"versa": 2.88155, "seed-vc": 2.94219}.items():
        [judge] = ScoringConfig.from_arguments("dnsmos", protocol=protocol).judges
        prediction = load_judge(judge, "cpu").observe(clip)
        assert prediction["dnsmos"] == pytest.approx(expected_score, abs=1e-3)
        cache_keys.add(judge.key)
    assert len(cache_keys) == 2


def test_seed_tts_eval_zh_requires_seaco_paraformer():
    config = ScoringConfig.from_arguments("wer", protocol="seed-tts-eval-zh")
    with pytest.raises(VchubError, match=r"iic/speech_seaco_paraformer.*--model seaco-paraformer="):
        config.build_stamp()


def test_tf32_is_disabled_and_legacy_flags_stay_readable():
    disable_tf32()
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    assert {backend.fp32_precision for backend in (cudnn.conv, cudnn.rnn, matmul)} == {"ieee"}
    assert (cudnn.allow_tf32, matmul.allow_tf32) == (False, False)
