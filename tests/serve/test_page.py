"""The page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cluster.processes import wait_for
from tests.serve.running import BLANK

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
HEAT = "c => c.width && c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(value => value > 0)"
FITS = "document.documentElement.scrollWidth <= innerWidth"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, OFFLINE])


@pytest.fixture
def page(browser, server):
    """Whatever a test does, the page asks nothing of another host, and neither throws nor breaks its own policy."""
    page, asked, errors = browser.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.goto(server.url)
    yield page
    page.close()
    assert not errors and all(url.startswith(f"{server.url}/") for url in asked)


def upload(content):
    return {"name": "mole.jpg", "mimeType": "image/jpeg", "buffer": content}


def test_by_keyboard_the_answer_comes_first_and_the_heat_map_later(page, model, images):
    expect(page.get_by_text("not a medical device")).to_be_visible()
    expect(page.get_by_role("option", name="back")).to_be_attached()
    held = []
    page.on("filechooser", lambda chooser: chooser.set_files(upload(images[1])))
    page.route("**/predict", lambda route: held.append(route))
    for key in ["Tab", "Tab", "Tab", "7", "0", "Tab", "f", "Tab", "b", *["Shift+Tab"] * 3]:
        page.keyboard.press(key)
    expect(page.locator("#image")).to_be_focused()
    for ask in (lambda: page.keyboard.press("Space"), lambda: held.pop().continue_()):
        ask()
        wait_for(lambda: page.evaluate("true") and held)  # Playwright hears of requests only inside its own calls.

    result = model.predict(images[1], age=70, sex="female", site="back")
    widths = page.locator(".bar").evaluate_all("bars => bars.map(bar => parseFloat(bar.style.width) / 100)")
    assert widths == pytest.approx(sorted(result.probabilities.values(), reverse=True), abs=0.001)
    assert page.locator("#refer").inner_text().startswith("Refer") == result.refer
    drawn, picture = (page.locator(name).bounding_box() for name in ("#outline path", "#picture"))
    columns = result.mask.any(axis=0).nonzero()[0] / result.mask.shape[1]
    assert (drawn["x"] - picture["x"]) / picture["width"] == pytest.approx(columns[0], abs=0.03)
    assert drawn["width"] / picture["width"] == pytest.approx(columns[-1] - columns[0], abs=0.05)
    assert not page.locator("#heat").evaluate(HEAT)

    held.pop().continue_()
    expect(page.locator("#heat-note")).to_contain_text("speaks for")
    assert page.locator("#heat").evaluate(HEAT)


def test_on_a_phone_a_refusal_replaces_the_last_answer(page, images):
    page.set_viewport_size({"width": 340, "height": 700})
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, list(images[0]))
    expect(page.locator("#prediction")).to_be_visible()
    assert page.evaluate(FITS)
    page.set_input_files("#image", upload(BLANK))
    expect(page.get_by_role("status")).to_contain_text("No diagnosis: the picture is blank")
    expect(page.locator("#answer")).to_be_hidden()
    assert page.locator("#outline path").get_attribute("d") is None and not page.locator("#heat").evaluate(HEAT)


def test_a_message_from_the_server_stays_text(page, images):
    page.route("**/predict", lambda route: route.fulfill(status=422, json={"error": "<b>bold</b>"}))
    page.set_input_files("#image", upload(images[0]))
    expect(page.get_by_role("status")).to_have_text("<b>bold</b>")


def test_the_docs_describe_the_api(page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_role("link", name="API").click()
    for text in ("POST /predict", "GET /healthz", "malignant_probability", "Over 50 MB"):
        expect(page.get_by_text(text).first).to_be_visible()
    assert page.evaluate(FITS)
