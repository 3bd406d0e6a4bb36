"""A real browser with a file as its microphone, and actions on the app's page."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers.audio import SOURCE_PATH
from vchub import read_audio

expect.set_options(timeout=60_000)


@contextmanager
def launch_browser(directory):
    """Yield a Playwright browser whose microphone plays SOURCE_PATH, or skip the test."""
    executable_path = (
        os.environ.get("VCHUB_TEST_BROWSER")
        or shutil.which("chromium")
        or shutil.which("google-chrome")
    )
    if not executable_path:
        pytest.skip("put chromium on PATH, or a browser's path in VCHUB_TEST_BROWSER")
    microphone_path = read_audio(SOURCE_PATH).save(directory / "microphone.wav")
    flags = [
        "--ignore-certificate-errors",  # The tests' proxy has a self-signed certificate.
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone_path}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=flags)


# Not session-scoped: while Playwright runs, its event loop occupies the main thread.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Provide a browser for one test module."""
    with launch_browser(tmp_path_factory.mktemp("browser")) as instance:
        yield instance


def open_tab(page, *names):
    """Click each named tab in turn."""
    for name in names:
        page.get_by_role("tab", name=name).click()


def expect_audio_loaded(page, element_id):
    """Wait until an audio input holds a file."""
    expect(page.locator(f"#{element_id}").get_by_label("Clear")).to_be_visible()


def upload_file(page, element_id, path):
    """Upload `path` to an audio input, and wait until it has loaded."""
    page.locator(f"#{element_id} input[type=file]").set_input_files(path)
    expect_audio_loaded(page, element_id)


def wait_for_spurious_events(page):
    """Allow time for an event that must not fire, which has no condition to wait on."""
    page.wait_for_timeout(2500)
