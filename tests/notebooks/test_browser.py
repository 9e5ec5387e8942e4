"""The course as a learner meets it: `kernellab lab`, JupyterLab, and a real browser."""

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

import pytest
from playwright.sync_api import expect, sync_playwright

SECONDS = 180
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page():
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


@pytest.fixture
def course(tmp_path):
    """Gives the address of a notebook on a server of our own."""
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
            yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}"
        finally:
            # Asked this way, the server stops its kernels too, on every system.
            if answers("shutdown", b""):
                with suppress(subprocess.TimeoutExpired):
                    server.wait(30)
            server.kill()


def run_all(page, address):
    page.goto(address)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    expect(page.locator(".jp-Notebook h1")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Busy")
    expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")


def go_to(page, heading):
    """Cells far from the window are not drawn, so jump there by the table of contents."""
    entry = page.locator(".jp-TableOfContents").get_by_text(heading, exact=True)
    if not page.locator(".jp-TableOfContents").is_visible():
        page.get_by_role("tab", name="Table of Contents").click()
    entry.click()


def redraws(output, move):
    plot = output.locator("img")
    expect(plot).to_have_count(1)
    address, pixels = plot.get_attribute("src"), plot.screenshot()
    move()
    expect(plot).not_to_have_attribute("src", address)
    plot.evaluate("image => image.decode()")
    assert plot.screenshot() != pixels


@pytest.mark.parametrize("lesson", ["01-cat-on-the-cpu.ipynb", "02-cat-on-the-gpu.ipynb"])
def test_a_lesson_runs_and_its_widget_redraws(course, page, lesson):
    run_all(page, course(lesson))

    go_to(page, "Predict")
    guess = page.locator(".jp-OutputArea details").first
    expect(guess).to_be_visible()
    assert "Too low" not in guess.inner_text()
    guess.locator("summary").click()
    assert "Too low" in guess.inner_text()

    go_to(page, "Explore")
    output = page.locator(".jp-OutputArea", has=page.get_by_label("layout"))
    for control, choice in (("layout", "transposed"), ("against", "inputs"), ("dtype", "uint8")):
        redraws(output, partial(output.get_by_label(control).select_option, choice))
    expect(output.get_by_label("inputs", exact=True)).to_be_disabled()
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_the_lesson_on_triu_and_its_three_widgets(course, page):
    run_all(page, course("03-triu-and-the-grid.ipynb"))

    go_to(page, "A picture")
    batch = page.locator(".jp-OutputArea", has=page.locator(".widget-slider", has_text="batch"))
    batch.locator(".widget-readout").fill("65535")
    redraws(batch, lambda: batch.locator(".widget-readout").press("Enter"))
    redraws(batch, batch.get_by_role("button", name="+ 1").click)
    expect(batch.locator(".widget-readout")).to_have_text("65536")

    go_to(page, "32 bits or 64")
    page.locator(".jp-Notebook").hover()
    page.mouse.wheel(0, -700)
    element = page.locator(".jp-OutputArea", has=page.locator(".widget-slider", has_text="element"))
    redraws(element, element.get_by_role("button", name="− 1").click)

    go_to(page, "Explore")
    explorer = page.locator(".jp-OutputArea", has=page.get_by_label("layout"))
    redraws(explorer, lambda: explorer.get_by_label("layout").select_option("transposed"))
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
