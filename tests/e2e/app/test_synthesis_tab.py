"""The Speak and Sing tab."""

import pytest
from playwright.sync_api import expect

from benchmarks.app_client import get_error_text
from tests.helpers.audio import SOURCE_PATH, make_harmonic_tone
from tests.helpers.browser import expect_audio_loaded, open_tab, upload_file
from tests.helpers.scores import SCORES_DIRECTORY, make_note_xml, write_musicxml
from vchub import read_audio, read_song


def get_textbox(page, element_id):
    return page.locator(f"#{element_id}").get_by_role("textbox")


def skip_adaptation(page):
    """Set the selected task's fitting steps to 0, since these tests do not measure similarity."""
    page.get_by_role("button", name="Options").locator("visible=true").click()
    page.get_by_label("number input for Fitting steps").locator("visible=true").fill("0")


def select_task(page, label):
    page.locator("#synthesis-task").get_by_label(label, exact=True).click()
    expect(page.locator("#synthesize")).to_have_text(label)


@pytest.mark.browser
def test_speech_singing_and_singing_conversion(page, tmp_path):
    open_tab(page, "Speak and Sing")
    select_task(page, "Speak")
    skip_adaptation(page)
    status = page.locator("#synthesize-status")
    page.click("#synthesize")
    expect(status).to_contain_text("Choose a voice first")
    upload_file(page, "synthesis-voice", SOURCE_PATH)
    get_textbox(page, "speak-text").fill("Hello.")
    page.click("#synthesize")
    expect(page.locator("#synthesis-download")).to_be_visible()

    select_task(page, "Sing")
    skip_adaptation(page)
    notes = get_textbox(page, "sing-notes")
    notes.fill(str(SCORES_DIRECTORY / "twinkle.txt"))  # Typed text never names a file.
    page.click("#synthesize")
    expect(status).to_contain_text("Write notes like C4")
    page.get_by_role("button", name="Market day").click()
    expect(notes).to_have_value("")
    page.click("#synthesize")
    piano_roll = page.locator("#piano-roll")
    expect(piano_roll).to_contain_text("moved 12 semitones down")
    expect(piano_roll).to_contain_text("square")
    expect(piano_roll.locator(".bars .point")).to_have_count(24)

    select_task(page, "Convert singing")
    skip_adaptation(page)
    upload_file(page, "singing-source", make_harmonic_tone(600).save(tmp_path / "note.wav"))
    page.click("#synthesize")
    expect(piano_roll).to_contain_text("moved 24 semitones down")
    expect(piano_roll).to_contain_text("Recording")


@pytest.mark.browser
def test_score_upload_clears_only_example_text_and_conflicts_with_typed_notes(page):
    open_tab(page, "Speak and Sing")
    select_task(page, "Sing")
    notes = get_textbox(page, "sing-notes")
    lyrics = get_textbox(page, "sing-lyrics")
    track = get_textbox(page, "sing-track")
    panel = page.get_by_role("button", name="Key, vibrato, track and verse")
    page.get_by_role("button", name="Twinkle").click()
    expect(notes).not_to_have_value("")
    lyrics.fill("my own words")
    panel.click()
    track.fill("3")
    panel.click()
    score_path = SCORES_DIRECTORY / "evening-bell.mid"
    page.locator("#sing-score input[type=file]").set_input_files(score_path)
    expect(page.locator("#sing-score tr.file")).to_have_count(1)
    expect(notes).to_have_value("")
    assert lyrics.input_value() == "my own words"
    panel.click()
    expect(track).to_have_value("")

    page.get_by_role("button", name="British woman", exact=True).click()
    expect_audio_loaded(page, "synthesis-voice")
    notes.fill("C4")
    lyrics.fill("la")
    page.click("#synthesize")
    expect(page.locator("#synthesize-status")).to_contain_text(
        "Both typed notes and the score evening-bell.mid"
    )


def test_verse_input_selects_one_verse(client, tmp_path):
    score_path = write_musicxml(tmp_path, make_note_xml("C4", "one", "two") * 4)

    def sing_verse(verse):
        inputs = {
            "synthesis-task": "singing",
            "synthesis-voice": SOURCE_PATH,
            "sing-score": score_path,
            "sing-verse": verse,
            "Fitting steps": 0,
        }
        return client.run_event("synthesize", inputs)

    def measure_seconds(outputs):
        path = tmp_path / "result.wav"
        path.write_bytes(client.download_file(outputs["synthesis-download"]))
        return read_audio(path).seconds

    expected = read_song(score_path).notes[-1].end - read_song(score_path, verse=2).notes[-1].end
    assert expected > 1
    actual = measure_seconds(sing_verse("")) - measure_seconds(sing_verse("2"))
    assert actual == pytest.approx(expected, abs=0.05)
    for verse, message in {"3": "its last verse is 2", "0": "verse", "x": "whole number"}.items():
        assert message in get_error_text(sing_verse(verse))
