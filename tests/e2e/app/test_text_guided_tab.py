"""The Text-guided tab."""

import pytest
from playwright.sync_api import expect

from tests.helpers.browser import expect_audio_loaded, open_tab


@pytest.mark.browser
def test_candidates_are_generated_reseeded_and_saved(page):
    open_tab(page, "Text-guided")
    page.get_by_role("button", name="Use a sample").click()
    expect_audio_loaded(page, "text-guided-source")
    page.click("#generate-voices")
    expect(page.locator("#generate-voices-status")).to_contain_text("Describe the voice in words")

    description = "a bright, lively young woman"
    page.get_by_role("button", name=description).click()
    expect(page.locator("#description").get_by_role("textbox")).to_have_value(description)
    page.click("#generate-voices")
    titles = page.locator("#candidates h3")
    expect(titles).to_have_text(["Seed 0", "Seed 1", "Seed 2"])
    expect(page.locator("#candidates")).to_contain_text("compact re-implementation")
    captions = page.locator("#candidates figcaption span").all_inner_texts()
    assert all(int(caption.split()[2]) > 170 for caption in captions)  # "median pitch N Hz"

    page.click("#reseed")
    expect(titles.first).not_to_have_text("Seed 0")
    expect(titles).to_have_count(3)
    page.locator("#candidate-name").get_by_role("textbox").fill("Lively")
    page.click("#save-candidate")
    expect(page.locator("#candidate-clip")).to_contain_text("Lively is now among")

    open_tab(page, "Streaming")
    page.get_by_role("button", name="More clips, saved voices").click()
    page.get_by_role("combobox", name="Use a saved voice").click()
    page.get_by_role("option", name="Lively").click()
    expect_audio_loaded(page, "streaming-voice")
