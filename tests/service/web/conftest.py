from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program
from tests.support.web import TOKEN, running_site

TIMEOUT_MS = 30_000


@pytest.fixture
def serve(mosquitto, tmp_path):
    """Start a central with its web server. It is stopped after the test."""
    with ExitStack() as stack:
        yield lambda db=tmp_path / "site.db", **options: stack.enter_context(
            running_site(mosquitto.url, db, **options)
        )


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """In headless Chromium. Any error in its console fails the test."""
    credentials = {"username": "", "password": TOKEN}
    page = browser.new_page(timezone_id="Asia/Kathmandu", http_credentials=credentials)
    page.set_default_timeout(TIMEOUT_MS)
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(error.message))
    page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
    yield page
    page.close()
    assert [text for text in page.errors if "Failed to load resource" not in text] == []
