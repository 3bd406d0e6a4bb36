"""The Evaluate and Leaderboard tabs."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from benchmarks.app_client import get_error_text
from tests.helpers.audio import OTHER_REFERENCE_PATH, REFERENCE_PATH, SOURCE_PATH
from tests.helpers.browser import open_tab, upload_file, wait_for_spurious_events
from tests.helpers.workbooks import write_workbook

NAME_WITH_MARKUP = "<b>${6*7} {{x}}"


def click_score(page, system_name, metric_name):
    selector = f"button[data-system={system_name}][data-metric={metric_name}]"
    page.locator(f"#leaderboard-tables {selector}").click()


def expect_playable(players, expected_count):
    expect(players).to_have_count(expected_count)
    for player in players.all():
        expect(player).to_have_js_property("readyState", 4)
        assert player.evaluate("player => player.duration") > 3


def write_archive(path, paths_by_member_name):
    with zipfile.ZipFile(path, "w") as archive:
        for member_name, member_path in paths_by_member_name.items():
            archive.write(member_path, member_name)
    return path


@pytest.mark.browser
def test_clip_is_scored_against_a_text(page):
    open_tab(page, "Evaluate", "One clip")
    page.click("#score-clip")
    expect(page.locator("#score-clip-status")).to_contain_text("Upload or record an output first")
    upload_file(page, "evaluate-output", SOURCE_PATH)
    upload_file(page, "evaluate-reference", REFERENCE_PATH)
    text = "The last train leaves at nine, so we should finish dinner and walk down to the harbour."
    page.get_by_label("What it should say").fill(text)
    page.click("#score-clip")
    scores = page.locator("#clip-scores")
    expect(scores.locator("del")).to_have_text("train")
    expect(scores.locator("ins")).to_have_text("ferry")
    expect(scores.locator(".tile", has_text="WER").first.locator("b")).to_have_text("5.9")


@pytest.mark.browser
def test_published_results_are_shown_and_dropdowns_send_no_event_on_blur(page):
    open_tab(page, "Leaderboard")
    expect(page.locator("#leaderboard-tables")).to_contain_text("(real target speech)")
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    click_score(page, "myna", "mos")
    expect(page.locator("#worst-cases .example")).to_have_count(5)
    expect(page.locator("#worst-cases")).to_contain_text("These scores have no audio")

    wait_for_spurious_events(page)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    for label in ("Results", "Chart", "Break down by"):
        page.get_by_label(label, exact=True).focus()
        page.get_by_label(label, exact=True).blur()
    wait_for_spurious_events(page)
    assert [url for url in urls if "queue/join" in url] == []
    expect(page.locator("#worst-cases .example")).to_have_count(5)

    page.get_by_label("Break down by").click()
    page.get_by_role("option", name="pair").click()
    expect(page.locator("#leaderboard-details")).to_contain_text("f-m")


@pytest.mark.browser
def test_samples_leaderboard_has_playable_worst_cases(page):
    open_tab(page, "Leaderboard")
    expect(page.locator("#leaderboard-tables table")).not_to_have_count(0)
    page.get_by_label("Results").click()
    page.get_by_role("option", name="Samples, with audio").click()
    page.click("#run-samples")
    expect(page.locator("#run-samples-status")).to_contain_text("Done in", timeout=400_000)
    click_score(page, "pitch-shift", "wer")
    expect(page.locator("#worst-cases .words")).to_have_count(3)
    expect_playable(page.locator("#worst-cases audio"), 9)


@pytest.mark.browser
def test_upload_is_ranked_and_visible_only_to_its_session(page, browser, server, tmp_path):
    table_path = tmp_path / "mine.csv"
    clip_cells = f"clips/{SOURCE_PATH.name};clips/{REFERENCE_PATH.name}"
    table_path.write_text(f"id;source;reference\n007;{clip_cells}\n008;{clip_cells}")
    members = [f"{NAME_WITH_MARKUP}/007.flac", f"{NAME_WITH_MARKUP}/008.flac", "other/007.flac"]
    archive_path = write_archive(tmp_path / "outputs.zip", dict.fromkeys(members, SOURCE_PATH))
    open_tab(page, "Evaluate", "A table of cases")
    uploads = {"cases": [table_path, SOURCE_PATH, REFERENCE_PATH], "outputs": [archive_path]}
    for element_id, paths in uploads.items():
        page.locator(f"#{element_id} input[type=file]").set_input_files(paths)
        expect(page.locator(f"#{element_id} tr.file")).to_have_count(len(paths))
    page.click("#score-table")
    expect(page.locator("#summary")).to_contain_text("other failed on 1 of 2 cases (1 missing)")
    expect(page.locator("#summary td").first).to_have_text(NAME_WITH_MARKUP)
    with page.expect_download() as download:
        page.click("#download-tables")
    report_names = set(zipfile.ZipFile(download.value.path()).namelist())
    assert {"scores.csv", "leaderboard.tex", "demo/index.html"} <= report_names
    assert "results.jsonl" not in report_names

    open_tab(page, "Leaderboard")
    click_score(page, "other", "secs")
    expect(page.locator("#worst-cases .example").first).to_contain_text(re.compile("008.*missing"))
    expect_playable(page.locator("#worst-cases audio"), 5)
    with browser.new_page() as other_page:
        other_page.goto(server.url)
        open_tab(other_page, "Leaderboard")
        other_page.get_by_label("Results").click()
        expect(other_page.get_by_role("option", name="Samples, with audio")).to_be_visible()
        expect(other_page.get_by_role("option", name="Your upload")).to_have_count(0)


def test_uploaded_table_cannot_name_server_files(client, tmp_path):
    table_path = tmp_path / "cases.csv"
    table_path.write_text(f"id,source\na,{SOURCE_PATH}\nb,{'../' * 9}{SOURCE_PATH}")
    inputs = {"cases": [table_path], "outputs": [OTHER_REFERENCE_PATH]}
    message = get_error_text(client.run_event("score-table", inputs))
    assert re.search(r"line 2: there is no file.*\s+line 3: there is no file", message)
    assert "vchub-" not in message


def test_emotion_table_is_ranked_by_emotion(client, tmp_path):
    table_path = tmp_path / "cases.csv"
    row = f"{SOURCE_PATH.stem},{SOURCE_PATH.name},{REFERENCE_PATH.name},angry"
    table_path.write_text(f"id,source,reference,emotion\n{row}")
    inputs = {"cases": [table_path, SOURCE_PATH, REFERENCE_PATH], "outputs": [SOURCE_PATH]}
    assert "Emotion accuracy" in client.run_event("score-table", inputs)["summary"]


def test_workbook_is_scored_like_its_csv(client, tmp_path):
    def score_table(table_path):
        inputs = {"cases": [table_path, SOURCE_PATH, REFERENCE_PATH], "outputs": [SOURCE_PATH]}
        return client.run_event("score-table", inputs)["summary"]

    rows = [
        ["id", "source", "reference"],
        [SOURCE_PATH.stem, SOURCE_PATH.name, REFERENCE_PATH.name],
    ]
    csv_path = tmp_path / "cases.csv"
    csv_path.write_text("\n".join(",".join(row) for row in rows))
    expected = score_table(csv_path)
    assert "Similarity" in expected
    assert score_table(write_workbook(tmp_path / "cases.xlsx", Cases=rows)) == expected
