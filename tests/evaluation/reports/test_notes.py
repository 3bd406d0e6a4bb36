"""What reports and `vchub judges` say about each judge's validity."""

import vchub
from tests.helpers.cli import run_cli
from tests.helpers.leaderboards import build_results

REPORT_FILENAMES = (
    *(f"leaderboard.{suffix}" for suffix in ("csv", "json", "md", "tex", "html")),
    "scores.csv",
)


def test_every_report_format_names_unchecked_judges(tmp_path):
    models = {
        "whisper": "openai/whisper-large-v3",
        "ecapa": "speechbrain/spkrec-ecapa-voxceleb",
        "ctc": "facebook/wav2vec2-base-960h",
        "dnsmos": "speechmos/dnsmos_models",
        "plugin": "owner/model",
    }
    results = build_results("abc", {"system": {"mos": [3, 4, 5]}})
    results.stamp["judges"] = {
        name: {"model": model, "revision": "0"} for name, model in models.items()
    }
    results.save(tmp_path)
    texts = [str(vchub.report(tmp_path, tmp_path))]
    texts += [(tmp_path / filename).read_text("utf-8") for filename in REPORT_FILENAMES]
    for text in texts:
        unchecked_names = [
            name for name in models if f"judge {name} has never been checked" in text
        ]
        assert unchecked_names == ["whisper", "ecapa"]


def test_judges_command_marks_unchecked_models():
    lines = run_cli("judges").stdout.splitlines()
    assert "  model: openai/whisper-base" in lines
    assert "  model: installed, in speechmos/dnsmos_models" in lines
    assert "  whisper: openai/whisper-large-v3 (never checked with these weights)" in lines
    assert "  model: microsoft/wavlm-base-plus-sv (never checked with these weights)" in lines
