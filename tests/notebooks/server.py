"""`kernellab lab` on a port of its own, and the things that a learner does in its page."""

import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

from playwright.sync_api import expect

SECONDS = 180
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(folder):
    """Gives a function from a notebook's name to its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token, log = secrets.token_hex(16), folder.with_name("server.log")
    command = [sys.executable, "-m", "kernellab", "lab", str(folder), "--", "--no-browser"]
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


def open_notebook(page, address):
    page.goto(address)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    expect(page.locator(".jp-Notebook h1").first).to_be_visible()


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def save(page):
    choose(page, "File", "Save Notebook")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)


def output_of(page, code):
    cell = page.locator(".jp-CodeCell", has=page.locator(".cm-content", has_text=code))
    return cell.first.locator(".jp-OutputArea")
