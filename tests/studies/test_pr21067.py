import pytest
import torch

from kernellab.studies import pr21067, trace
from tests.tensors import assert_same, values

pytestmark = pytest.mark.triton


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("function", "options", "path"),
    [
        (pr21067.before, {}, "two axes, 32-bit"),
        (pr21067.after, {}, "one axis, 32-bit"),
        (pr21067.after, {"bits": 64}, "one axis, 64-bit"),
        (pr21067.after, {"skip_loads": True}, "one axis, 32-bit"),
    ],
)
def test_any_strides_and_diagonal(place, dtype, function, options, path):
    whole = values(3, 2, 23, 29, dtype=dtype, device=place)
    views = [whole, whole.transpose(0, 1).mT, whole[1:, :, ::2, 3:], whole[0, 0].expand(2, 2, -1, -1)]
    for view, diagonal in zip(views, (0, -4, 3, 2**62), strict=True):
        traced = trace(function, view, diagonal, **options)
        assert_same(traced.result, view.triu(min(diagonal, 99)))
        assert (traced.path, traced.launches) == (path, 1)
    assert trace(function, whole[:0], **options).path == "nothing"


def test_before_fails_from_65536_matrices_on(place):
    with pytest.raises(
        RuntimeError, match="invalid argument" if place == "cuda" else "the study enforces it"
    ):
        pr21067.before(torch.ones(65_536, 2, 2, device=place))
    assert pr21067.after(torch.ones(65_536, 2, 2, device=place)).sum() == 3 * 65_536
    # The interpreter would take minutes over so many programs.
    traced = trace(pr21067.before, torch.ones(65_535, 2, 2, device=place if place == "cuda" else "meta"))
    assert traced.steps[0].grid == (1, 65_535)
    assert traced.result.is_meta or traced.result.sum() == 3 * 65_535


def test_offsets_wrap_in_32_bits_and_after_avoids_that(place):
    far = torch.empty(2**31 + 2, dtype=torch.uint8, device=place).as_strided((3, 2), (2**30, 1)).fill_(7)
    assert pr21067.offsets(far, 64)[:, 0].tolist() == [0, 2**30, 2**31]
    assert pr21067.offsets(far, 32)[:, 0].tolist() == [0, 2**30, -(2**31)]
    for function in (pr21067.before, pr21067.after):
        traced = trace(function, far, -1)
        assert "64-bit" in traced.path
        assert traced.result.tolist() == [[7, 7], [7, 7], [0, 7]]
    with pytest.raises(ValueError, match="would wrap"):
        pr21067.after(far, bits=32)


def test_what_the_study_does_not_take_is_refused():
    square = torch.ones(2, 2)
    for function in (pr21067.before, pr21067.after):
        with pytest.raises(RuntimeError, match="at least 2 dimensions"):
            function(square[0])
        with pytest.raises(TypeError, match="diagonal must be an int"):
            function(square, 0.5)
        for tensor in (square.cfloat(), square.clone().requires_grad_()):
            with pytest.raises(NotImplementedError, match=r"kernellab\.triu takes"):
                function(tensor)
    with pytest.raises(ValueError, match="bits must be 32 or 64"):
        pr21067.after(square, bits=16)


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability):
    from kernellab.runtime.gpu.variant import compile_for
    from kernellab.studies.pr21067_kernels import variant

    for kernel in ("triu_two_axes", "triu_one_axis", "store_offsets"):
        assert f"sm_{capability}" in compile_for(variant(kernel, 8, 3, 32, True), capability).asm["ptx"]
