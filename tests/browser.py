"""Real Chromium for tests of pages: `from browser import chromium, open_page  # noqa: F401`."""

import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Opens a file, offline. The test fails on a script error, a dialog or a request for anything not local."""
    problems, contexts = [], []

    def on_request(request):
        if not request.url.startswith(("file:", "data:")):
            problems.append(f"requested {request.url}")

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def open_(path, width=1200, **context_options):
        context = chromium.new_context(
            viewport={"width": width, "height": 900}, offline=True, **context_options
        )
        contexts.append(context)
        page = context.new_page()
        page.set_default_timeout(30_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", on_request)
        page.on("dialog", on_dialog)
        page.goto(path.absolute().as_uri())
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not problems
