"""The course as a learner meets it: `kernellab lab`, JupyterLab, and a real browser."""

import json
import os
import re
import shutil
from contextlib import ExitStack
from functools import partial

import ipywidgets
import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from kernellab.cli.lab import copy_course
from kernellab.lab.display.stills import NOTE
from kernellab.runtime.backends import has_triton
from tests.notebooks.notebooks import PATHS, read
from tests.notebooks.server import QUIET, SECONDS, choose, open_notebook, output_of, save, serving

# One lesson has most kinds of widget. A learner adds the others to it here.
(LESSON,) = (path for path in PATHS if path.name.startswith("03"))
ADDED = [
    'lab.explore("pr17032-grid")',
    "lab.edit_storage()",
    'def mine(row, out, x, diagonal):\n    x[1 : x.shape[1] + 1]\nlab.check("triu-row", mine)',
]
# Otherwise cells far from the window are not drawn.
SETTINGS = {"windowingMode": "none"}
WIDGET_TROUBLE = re.compile("Error displaying widget|Loading widget")
PIXELS = "async image => (await (await fetch(image.src)).bytes()).join()"
# The lines, up to a length, whose first and last letters stand at different heights.
BROKEN_LINES = """(elements, longest) => elements.flatMap(element => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), lines = [{text: "", tops: []}];
    while (walker.nextNode()) for (const [at, letter] of walker.currentNode.data.split("").entries()) {
        if (letter == "\\n") { lines.push({text: "", tops: []}); continue; }
        const range = new Range();
        range.setStart(walker.currentNode, at), range.setEnd(walker.currentNode, at + 1);
        lines.at(-1).text += letter;
        if (letter != " ") lines.at(-1).tops.push(range.getBoundingClientRect().top);
    }
    const broken = lines.filter(({text, tops}) => text.length <= longest && tops.at(-1) - tops[0] > 8);
    return broken.map(line => line.text);
})"""


@pytest.fixture(scope="module")
def browser_page():
    if ipywidgets.__version__.startswith("7."):
        pytest.skip("JupyterLab 4 cannot draw ipywidgets 7")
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
def folder(tmp_path_factory, jupyter_home, startup):
    """The learner's copy of the course."""
    folder = tmp_path_factory.mktemp("learner") / "course"
    copy_course(folder)
    lesson = read(folder / LESSON.name)
    lesson.cells += map(nbformat.v4.new_code_cell, ADDED)
    nbformat.write(lesson, folder / LESSON.name)
    settings = jupyter_home / "jupyter_config_dir/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps(SETTINGS))
    return folder


@pytest.fixture(scope="module")
def reopen(browser_page, folder):
    """Opens the lesson on a new server, once the last one has stopped."""
    with ExitStack() as servers:

        def reopen():
            browser_page.goto("about:blank")
            servers.close()
            open_notebook(browser_page, servers.enter_context(serving(folder))(LESSON.name))

        yield reopen


@pytest.fixture(scope="module")
def page(browser_page, reopen):
    """After "Run All Cells"."""
    page = browser_page
    reopen()
    expect(page.locator(".jp-OutputArea-child")).to_have_count(0)
    choose(page, "Run", "Run All Cells")
    expect(page.locator(".jp-CodeCell").last.locator(".jp-OutputArea-child")).to_have_count(1)
    yield page
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0, timeout=5000)


def redraws(output, move):
    plot = output.locator("img:visible")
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
    box = batch.get_by_role("textbox")
    box.fill("65,535")
    redraws(batch, partial(box.press, "Enter"))
    redraws(batch, batch.get_by_role("button", name="+ 1").click)
    expect(box).to_have_value("65,536")
    element = output_of(page, "lab.step_through")
    redraws(element, element.get_by_role("button", name="− 1").click)


def test_an_access_picture_follows_its_handle(page):
    picture = output_of(page, "lab.draw_accesses")
    redraws(picture, partial(picture.locator(".noUi-handle").press, "ArrowRight"))
    expect(picture.get_by_role("textbox")).to_have_value("1")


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


def test_the_explorer_of_this_cpu_takes_a_shape_once_its_dim_is_mended_and_gives_it_up(page):
    explorer = output_of(page, ADDED[0])
    for control, choice in (("against", "inputs"), ("dtype", "uint8")):
        redraws(explorer, partial(explorer.get_by_label(control).select_option, choice))
    expect(explorer.get_by_label("inputs", exact=True)).to_be_disabled()
    box = explorer.get_by_label("add a shape")
    box.fill("5000")
    box.press("Enter")
    expect(explorer).to_contain_text("has no dim 1")
    explorer.get_by_label("dim", exact=True).select_option("0")
    expect(box).to_have_value("")
    expect(explorer.get_by_label("shape", exact=True)).to_have_value("5000")
    expect(explorer.locator(".kernellab-still img")).to_have_attribute("alt", re.compile("shape 5000"))
    redraws(explorer, explorer.get_by_role("button", name="✕ 5000").click)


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


def test_no_listing_and_no_short_cell_of_a_table_breaks_at_this_width(page):
    listings = page.locator(".jp-OutputArea .jp-RenderedMarkdown pre > code:visible")
    cells = page.locator(".jp-OutputArea td:visible")
    assert listings.count() and cells.count()
    assert listings.evaluate_all(BROKEN_LINES, 200) == cells.evaluate_all(BROKEN_LINES, 40) == []


def assert_no_widget_is_broken(page):
    expect(page.locator(".jp-Notebook")).not_to_contain_text(WIDGET_TROUBLE, use_inner_text=True)


def test_a_reloaded_page_keeps_its_controls_and_no_trace_of_a_progress_bar(page):
    save(page)
    page.reload()
    batch = output_of(page, "lab.slide_batch")
    expect(batch.get_by_role("textbox")).to_be_visible()
    assert_no_widget_is_broken(page)
    expect(page.get_by_text(NOTE).filter(visible=True)).to_have_count(0)
    shown = output_of(page, "triangular-still-slow-cpu").locator(".jp-OutputArea-output")
    assert shown.locator("img").count() == 1 and not "".join(shown.all_inner_texts()).strip()


def test_after_a_restart_of_the_server_each_widget_is_its_last_picture_until_it_is_run(page, reopen):
    save(page)
    widgets = page.locator(".kernellab-still").count()
    last = output_of(page, "lab.slide_batch").locator("img:visible").evaluate(PIXELS)
    reopen()
    expect(page.get_by_text(NOTE).filter(visible=True)).to_have_count(widgets)
    assert widgets >= 6
    batch = output_of(page, "lab.slide_batch")
    assert batch.locator("img:visible").evaluate(PIXELS) == last
    expect(output_of(page, "lab.compiled").get_by_role("table")).to_be_visible()
    assert_no_widget_is_broken(page)

    page.locator(".cm-content", has_text="lab.slide_batch").click()
    choose(page, "Run", "Run All Above Selected Cell")
    choose(page, "Run", "Run Selected Cell")
    expect(batch.get_by_text(NOTE)).to_be_hidden()
    redraws(batch, batch.get_by_role("button", name="+ 1").click)
