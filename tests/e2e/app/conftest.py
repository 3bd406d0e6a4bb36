"""One private server and one browser, which the tests of this package share."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from benchmarks.app_client import AppClient, run_server
from tests.helpers.browser import launch_browser
from tests.helpers.plugins import make_copy_plugin, write_plugin_file, write_script

SERVER_SCRIPT = Path(__file__).with_name("serve_small_suite.py")


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Run the app with two plugins: "copies" returns its source, and "crashes" fails."""
    directory = tmp_path_factory.mktemp("app")
    command = write_script(directory, "crash", "sys.exit('<b>no GPU</b>')", "{source}", "{output}")
    plugins = write_plugin_file(directory, copies=make_copy_plugin(), crashes={"command": command})
    with run_server(directory, script=SERVER_SCRIPT, VCHUB_PLUGINS=str(plugins)) as instance:
        yield instance


@pytest.fixture
def client(server):
    return AppClient(server.url)


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    with launch_browser(tmp_path_factory.mktemp("browser")) as instance:
        yield instance


@pytest.fixture(scope="package")
def browser_context(browser):
    """Share the browser's cache of Gradio's scripts. Each page is still a new session."""
    with browser.new_context() as context:
        yield context


@pytest.fixture(scope="module")
def shared_page(browser_context, server):
    """Open the app once for a module, and check afterwards that it used no other host."""
    hostnames = set()
    with browser_context.new_page() as app_page:
        app_page.on("request", lambda request: hostnames.add(urlsplit(request.url).hostname))
        app_page.goto(server.url)
        expect(app_page.locator("#convert")).to_be_visible()
        yield app_page
    assert hostnames <= {"127.0.0.1", None}


@pytest.fixture
def page(shared_page):
    """Clear the visible audio inputs and close the panels, which is far cheaper than a reload."""
    for selector in ('button[aria-label="Clear"]', "button.label-wrap.open"):
        buttons = shared_page.locator(f"{selector}:visible")
        for remaining_count in reversed(range(buttons.count())):
            buttons.last.click()
            expect(buttons).to_have_count(remaining_count)
    return shared_page
