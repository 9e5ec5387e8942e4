import pytest
import torch

import kernellab as kl
from kernellab import lab
from kernellab.studies import pr17032, pr46859


def numbers(picture):
    return [int(text.get_text()) for text in picture.figure.axes[0].texts if text.get_text().isdigit()]


def slices():
    return [torch.zeros(rows, 256)[:, :128] for rows in (24, 8)]


def test_a_view_shows_where_its_elements_are():
    view = torch.arange(24).view(4, 6)[1:, ::2].T
    assert numbers(lab.draw_memory(view=view)) == [*view.flatten().tolist(), *range(24)]


def test_copies_are_numbered_in_the_order_of_the_path_that_ran():
    tensors = [torch.zeros(2, 2), torch.zeros(2, 1)]
    assert numbers(lab.draw_copies(pr17032.before, tensors, 1))[-6:] == [1, 2, 5, 3, 4, 6]
    assert numbers(lab.draw_copies(pr17032.after, tensors, 1)) == [1, 3, 2, 4, 1, 2, 3, 4]


@pytest.mark.triton
def test_a_study_shows_the_grids_that_it_launched():
    assert lab.draw_launches(pr46859.before, slices()).description == "before: 2 launches, 4 programs"
    picture = lab.draw_launches(pr46859.after, slices())
    assert picture.description == "after: 1 launch, 6 programs, 2 of them idle"
    assert numbers(picture) == [0, 0, 0, 1]


@pytest.mark.triton
def test_the_tuned_kernel_shows_the_plan_that_it_runs():
    with kl.backend("triton"):
        (launch,) = kl.explain(kl.cat, slices()).launches
    owners = numbers(lab.draw_launches(kl.cat, slices()))
    assert len(owners) == launch.workers and set(owners) == {0, 1}


@pytest.mark.parametrize(
    ("draw", "error", "words"),
    [
        (lambda: lab.draw_memory(), TypeError, "name one"),
        (lambda: lab.draw_memory(x=[1]), TypeError, "x must be a Tensor"),
        (lambda: lab.draw_memory(x=torch.zeros(2, 2, 2)), ValueError, "1 or 2 dims"),
        (lambda: lab.draw_memory(x=torch.zeros(1000)[:2]), ValueError, "1,000 cells"),
        (lambda: lab.draw_copies(pr17032.after, [torch.zeros(40)] * 2), ValueError, "80 cells"),
        (lambda: lab.draw_copies(torch.cat, [torch.zeros(2)]), ValueError, "pr17032.before"),
        (lambda: lab.draw_launches(torch.cat, [torch.zeros(2)]), ValueError, "pr46859.before"),
        (lambda: lab.draw_launches(kl.cat, [torch.zeros(2)] * 17), ValueError, "16 inputs"),
        (lambda: lab.draw_launches(kl.cat, [torch.zeros(64, 1)] * 3, 1), ValueError, "all the inputs"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, error, words):
    with pytest.raises(error, match=words):
        draw()
