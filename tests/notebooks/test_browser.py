"""The course as a learner meets it: `kernellab lab`, JupyterLab, and a real browser."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from functools import partial

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from kernellab.runtime.backends import has_triton
from tests.notebooks.notebooks import PATHS, read

SECONDS = 180
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# One lesson has most kinds of widget. A learner adds the others to it here.
(LESSON,) = (path for path in PATHS if path.name.startswith("03"))
ADDED = [
    'lab.explore("pr17032-grid")',
    "lab.edit_storage()",
    'def mine(row, out, x, diagonal):\n    x[1 : x.shape[1] + 1]\nlab.check("triu-row", mine)',
]
# Otherwise cells far from the window are not drawn.
SETTINGS = {"windowingMode": "none"}


@pytest.fixture(scope="module")
def browser_page():
    found = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    chromium = next(filter(None, found), None)
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(SECONDS * 1000)
        expect.set_options(timeout=SECONDS * 1000)
        yield page
        browser.close()


@pytest.fixture(scope="module")
def address(tmp_path_factory, jupyter_home, startup):
    """Of the learner's copy of the lesson, on a server of our own."""
    tmp_path = tmp_path_factory.mktemp("learner")
    lesson = read(LESSON)
    lesson.cells += map(nbformat.v4.new_code_cell, ADDED)
    (tmp_path / "course").mkdir()
    nbformat.write(lesson, tmp_path / "course" / LESSON.name)
    settings = jupyter_home / "jupyter_config_dir/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps(SETTINGS))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token, log = secrets.token_hex(16), tmp_path / "server.log"
    command = [sys.executable, "-m", "kernellab", "lab", str(tmp_path / "course"), "--", "--no-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0", "--allow-root"]
    command += [f"--IdentityProvider.token={token}", "--LabApp.news_url=None"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answers(route, data=None):
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/api/{route}?token={token}", data, 10):
            return True
        return False

    with log.open("wb") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
        try:
            deadline = time.monotonic() + SECONDS
            while not answers("status"):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/{LESSON.name}?token={token}"
        finally:
            # Asked this way, the server stops its kernels too, on every system.
            if answers("shutdown", b""):
                with suppress(subprocess.TimeoutExpired):
                    server.wait(30)
            server.kill()


@pytest.fixture(scope="module")
def page(browser_page, address):
    """After "Run All Cells"."""
    page = browser_page
    page.goto(address)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    expect(page.locator(".jp-Notebook h1")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    expect(page.locator(".jp-CodeCell").last.locator(".jp-OutputArea-child")).to_have_count(1)
    yield page
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0, timeout=5000)


def output_of(page, code):
    return page.locator(".jp-CodeCell", has=page.locator(".cm-content", has_text=code)).first.locator(
        ".jp-OutputArea"
    )


def redraws(output, move):
    plot = output.locator("img")
    expect(plot).to_have_count(1)
    address, pixels = plot.get_attribute("src"), plot.screenshot()
    move()
    expect(plot).not_to_have_attribute("src", address)
    plot.evaluate("image => image.decode()")
    assert plot.screenshot() != pixels


def test_a_prediction_hides_its_answer(page):
    guess = output_of(page, "lab.predict").locator("details").last
    assert "Too high" not in guess.inner_text()
    guess.locator("summary").click()
    assert "Too high" in guess.inner_text()


def test_a_slider_takes_a_number_and_its_buttons(page):
    batch = output_of(page, "lab.slide_batch")
    batch.locator(".widget-readout").fill("65535")
    redraws(batch, lambda: batch.locator(".widget-readout").press("Enter"))
    redraws(batch, batch.get_by_role("button", name="+ 1").click)
    expect(batch.locator(".widget-readout")).to_have_text("65536")
    element = output_of(page, "lab.step_through")
    redraws(element, element.get_by_role("button", name="− 1").click)


def test_an_access_picture_follows_its_handle(page):
    picture = output_of(page, "lab.draw_accesses")
    redraws(picture, partial(picture.locator(".noUi-handle").press, "ArrowRight"))
    expect(picture.locator(".widget-readout")).to_have_text("1")


def test_a_compiler_view_changes_card_and_shows_two_listings(page):
    view = output_of(page, "lab.compiled")
    expect(view).to_contain_text("Compiled here" if has_triton() else "Recorded")
    view.get_by_label("card").select_option("T4")
    view.get_by_label("show").select_option("PTX")
    expect(view.locator("pre", has_text=".target sm_75")).to_have_count(2)
    expect(view.locator("mark").first).to_contain_text("ld.global")


def test_the_explorer_of_a_gpu(page):
    explorer = output_of(page, 'lab.explore("pr21067-grid")')
    redraws(explorer, partial(explorer.get_by_label("layout").select_option, "transposed"))


def test_the_explorer_of_this_cpu_takes_a_typed_shape(page):
    explorer = output_of(page, ADDED[0])
    for control, choice in (("against", "inputs"), ("dtype", "uint8")):
        redraws(explorer, partial(explorer.get_by_label(control).select_option, choice))
    expect(explorer.get_by_label("inputs", exact=True)).to_be_disabled()
    explorer.get_by_label("add a shape").fill("30x7")
    redraws(explorer, partial(explorer.get_by_label("add a shape").press, "Enter"))


def test_the_storage_editor_takes_an_example_and_typed_numbers(page):
    editor = output_of(page, "lab.edit_storage")
    redraws(editor, partial(editor.get_by_label("example").select_option, "padded"))
    offsets = editor.get_by_label("offsets")
    expect(offsets).to_have_value("0, 6, 12")
    offsets.fill("0, 4, 6")
    redraws(editor, partial(offsets.press, "Enter"))


def test_an_exercise_hides_hints_and_solution_and_the_checker_draws(page):
    exercise = output_of(page, 'lab.exercise("triu-row")')
    for label, hidden in (("Hint 1", "The first column that is kept"), ("Solution", "def triu_row(row, out")):
        assert hidden not in exercise.inner_text()
        exercise.get_by_text(label, exact=True).click()
        assert hidden in exercise.inner_text()
    expect(output_of(page, "def triu_row")).to_contain_text("Not solved yet")
    verdict = output_of(page, "def mine")
    expect(verdict).to_contain_text("Out-of-bounds read")
    assert verdict.locator("img").evaluate("image => image.naturalWidth") > 0
