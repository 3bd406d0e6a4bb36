"""The Emotion tab."""

import pytest
from playwright.sync_api import expect

from benchmarks.app_client import get_error_text
from tests.helpers.audio import make_noise
from tests.helpers.browser import expect_audio_loaded, open_tab


@pytest.mark.browser
def test_named_emotion_gives_audio_and_charts(page):
    open_tab(page, "Emotion")
    page.click("#emotion-source-sample")
    expect_audio_loaded(page, "emotion-source")
    page.get_by_label("From a clip").check()
    page.click("#change-emotion")
    expect(page.locator("#change-emotion-status")).to_contain_text(
        "Upload or record a clip of the emotion"
    )

    page.get_by_label("Happy").check()
    page.click("#change-emotion")
    expect(page.locator("#emotion-result audio")).to_be_visible()
    with page.expect_download() as download:
        page.click("#emotion-download")
    assert download.value.suggested_filename.endswith("-happy.wav")
    expect(page.locator("#emotion-probabilities .bars .point")).to_have_count(8)
    expect(page.locator("#emotion-f0 .scatterlayer .trace")).to_have_count(2)
    expect(page.locator("#emotion-note")).to_contain_text("less accurate on other speakers")


def test_white_noise_gives_an_error_and_no_chart(client, tmp_path):
    inputs = {"emotion-source": make_noise(3).save(tmp_path / "noise.wav")}
    outputs = client.run_event("change-emotion", inputs)
    assert get_error_text(outputs) == "Cannot use noise.wav: no speech detected."
    assert not outputs["emotion-probabilities"]
