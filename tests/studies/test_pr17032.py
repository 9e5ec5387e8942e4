import pytest
import torch

from kernellab.studies import pr17032, trace


@pytest.mark.parametrize(
    ("function", "dim", "path", "copies"),
    [
        (pr17032.before, 0, "runs", 5),
        (pr17032.after, 0, "runs", 5),
        (pr17032.before, 1, "elements", 5 * 6 * 2 * 1024),
        (pr17032.after, 1, "runs", 5 * 6),
        (pr17032.after, 2, "runs", 5 * 6 * 2),
    ],
)
def test_path_and_copies_on_the_published_shape(function, dim, path, copies):
    (step,) = trace(function, [torch.ones(6, 2, 1024)] * 5, dim).steps
    assert (step.path, step.copies) == (path, copies)


def test_one_strided_input_sends_all_by_elements():
    traced = trace(pr17032.after, [torch.ones(3, 4), torch.ones(4, 3).T], 1)
    assert repr(traced) == "path 'elements', inputs 2, copies 24"


@pytest.mark.gpu
def test_refuses_gpu_tensors():
    with pytest.raises(ValueError, match="CPU code"):
        pr17032.after([torch.ones(2, device="cuda")])
