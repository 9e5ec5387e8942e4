"""From its second start on, a program runs kernels from the disk cache."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from llvmlite.binding import get_host_cpu_features
from numba.core import event
from torch import distributed
from torch.nn.functional import cross_entropy

import kernellab as kl
from kernellab.lab.gradient_check import examples, fault_here
from kernellab.studies.transformer import Transformer
from tests.stress.calls import DEVICES, FAMILIES, make_call
from tests.stress.children import in_child
from tests.training.layers import AllLayers, assert_agree, gradients, scalar

CPU = torch.device("cpu")


def check_every_family():
    """Whether anything was compiled, and a hash of all results and gradients."""
    with event.install_recorder("numba:run_pass") as passes:
        assert fault_here(CPU) is None
        tensors = [
            one for each in examples(CPU) for one in each.both_passes(each.operation.function, torch.float32)
        ]
        for family in FAMILIES:
            large = make_call(family, "cpu")
            large.check()
            tensors += large.run()
    content = b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)
    return bool(passes.buffer), hashlib.sha256(content).hexdigest()


def test_every_family_from_the_filled_cache():
    _, first = in_child(check_every_family)
    assert in_child(check_every_family) == (False, first)


@pytest.mark.slow
@pytest.mark.parametrize(("processor", "needs"), [("haswell", "avx2"), ("skylake-avx512", "avx512bw")])
def test_every_family_from_a_cache_filled_for_another_processor(processor, needs, tmp_path):
    if not get_host_cpu_features().get(needs):
        pytest.skip(f"this processor lacks {needs}")
    # With no features listed, LLVM takes those of the named processor.
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    compiled, first = in_child(check_every_family, **target)
    assert compiled and in_child(check_every_family, **target) == (False, first)


def train(device, steps):
    """It learns to repeat a prompt's last token. Lengths change, and leave tiles of 1 to 3 rows."""
    model = Transformer(vocabulary=16, width=128, heads=2).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    losses = []
    for step in range(steps):
        tokens = model.prompts(4, (17, 18, 19, 33, 9)[step % 5])
        loss = cross_entropy(model(tokens), tokens[:, -1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), *model.parameters()


def train_on_both(device):
    with kl.patch() as report:
        ours = train(device, 50)
    theirs = train(device, 50)
    assert_agree(ours, theirs)
    assert ours[0][-5:].mean() < ours[0][:5].mean() / 4
    return set(report.to_kernellab)


@pytest.mark.parametrize("place", DEVICES)
def test_a_transformer_learns_the_same_on_our_kernels_as_on_torchs(place):
    with kl.patch():
        train(place, 10)
    assert in_child(train_on_both, place) == {"cat", "cumsum", "tril", "scaled_dot_product_attention"}


def train_as_one_of_two(rank, meeting_place):
    patience = timedelta(minutes=5)
    distributed.init_process_group("gloo", Path(meeting_place).as_uri(), patience, world_size=2, rank=rank)
    ours, exact = AllLayers("cpu"), AllLayers("cpu", exact=True)
    shared = torch.nn.parallel.DistributedDataParallel(ours, gradient_as_bucket_view=True)
    inputs = (0.9, -0.6)
    for _ in range(3):  # It rebuilds its buckets after the first step.
        for model in (ours, exact):
            model.zero_grad()
        shared(scalar(inputs[rank], "cpu")).backward()
        (sum(exact(x) for x in inputs) / 2).backward()
        assert_agree(gradients(ours), gradients(exact))
    distributed.destroy_process_group()
    return [gradient.tolist() for gradient in gradients(ours)]


@pytest.mark.skipif(not distributed.is_available() or sys.platform != "linux", reason="needs gloo on Linux")
def test_distributed_data_parallel(tmp_path):
    def member(rank):
        return in_child(train_as_one_of_two, rank, str(tmp_path / "store"), GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(member, range(2))
    assert first == second
