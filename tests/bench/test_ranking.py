import time
from dataclasses import replace

import pytest
import torch

import kernellab as kl
from kernellab import bench
from kernellab.bench import Measurement, Timing, replay
from kernellab.bench.ranking import Ranking, Replayed, rank_sites
from kernellab.ops.triangular.api import FAMILY
from kernellab.ops.triangular.plan import Triangle
from kernellab.runtime.cache import forget_plans
from tests.bench.results import results, row, timed


@pytest.fixture(autouse=True)
def _known_bandwidth(monkeypatch):
    monkeypatch.setattr("kernellab.bench.runner.copy_bandwidth", lambda device: 10.0)


def ranking(*rows, planning_us=0.0, **more):
    return Ranking(rank_sites([Replayed(one, planning_us, "how") for one in rows]), results(*rows), **more)


def test_sites_are_ranked_by_what_all_their_calls_save():
    ranked = ranking(
        row("a", 10, site="once", calls=1),
        row("b", 90, site="often", calls=30),
        row("c", 80, site="often", calls=10, layouts=4),
        row("d", 150, floor_us=1, site="tiny", calls=2),
        row("e", timed(90, spread=0.3), site="noisy"),
        row("f", Measurement("failed", "NotImplementedError: too wide"), site="unsupported"),
        planning_us=200,
    )
    assert [(site.site, site.saved_us, site.verdict) for site in ranked.sites] == [
        ("often", 500, "kernellab is faster"),
        ("once", 90, "kernellab is faster"),
        ("noisy", 10, "no clear difference"),
        ("tiny", -100, "torch is faster"),
        ("unsupported", None, "not timed"),
    ]
    often, _, _, tiny, unsupported = ranked.sites
    assert (often.calls, often.floor_us, often.planning_us, often.path) == (40, 2000, 1000, "runs")
    assert "Planning 5 layouts costs more" in often.reason
    assert "so small" in tiny.reason and "too wide" in unsupported.reason
    assert list(ranked.to_frame().site) == [site.site for site in ranked.sites]


def test_a_reason_claims_no_more_than_is_known():
    slow = row("a", 150, floor_us=1)
    attention = replace(slow, workload=replace(slow.workload, op="varlen_attention"))
    assert "so small" not in ranking(attention).sites[0].reason
    once = Measurement(timing=Timing(10, 10, 10, rounds=1))
    assert "timed only once" in ranking(row("a", once)).sites[0].reason


@pytest.mark.parametrize(
    ("ours", "patch_us", "advice"),
    [
        (
            40,
            10,
            "('triu') would save 0.060 ms in these calls, and add at least 0.010 ms to all calls to torch.",
        ),
        (40, 70, "to all calls to torch: leave this program to torch."),
        (200, 0, "Leave this program to torch: no operation would save time."),
        (timed(1, status="wrong"), 0, "No site could be timed."),
    ],
)
def test_the_advice_is_plain(ours, patch_us, advice):
    assert repr(ranking(row("a", ours), patch_us=patch_us)).splitlines()[0].endswith(advice)


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_recording_is_replayed_with_its_strides(where):
    with kl.record() as calls:
        for size in (*range(20, 30), 300):
            torch.ones(size, size, device=where).T.triu()
        torch.cat([torch.ones(2), torch.ones(3)])
    ranked = bench.race(calls, layouts_per_site=2, seconds=0.01, progress=False)
    sites = {site.op: site for site in ranked.sites}
    assert (sites["triu"].calls, sites["triu"].layouts) == (11, 11) and "tiles" in sites["triu"].path
    assert sites["triu"].reason.startswith("path ") and ranked.patch_us >= 0
    assert (sites["cat"].verdict == "not timed") == (where == "cuda")
    small, large = (one.workload for one in ranked.results.rows[:2])
    assert (small.labels["calls"], large.args[0].shape, large.args[0].strides) == (10, (300, 300), (1, 300))


def test_sampling_keeps_every_call():
    workloads = [row("a", 1, size=size % 7, site="s", calls=size + 1).workload for size in range(30)]
    workloads = [replace(workload, seed=seed) for seed, workload in enumerate(workloads)]
    for most in (1, 6, 12, 50):
        labels = [workload.labels for workload in replay._sample(workloads, most)]
        assert len(labels) == min(most, 30)
        assert [sum(label[key] for label in labels) for key in ("calls", "layouts")] == [465, 30]


def test_forgotten_plans_are_made_again():
    x = torch.ones(3, 3)
    first = FAMILY.prepare((x,), Triangle(0, True))
    forget_plans()
    assert FAMILY.prepare((x,), Triangle(0, True)) is not first


def test_an_interrupted_race_says_so_first_and_stops_a_notebook(monkeypatch, capsys):
    pytest.importorskip("IPython")
    with kl.record() as calls:
        torch.ones(4, 4).triu()
    whole = bench.run(list(calls), "cpu", seconds=0.005, progress=False, bandwidth_gbs=10)
    monkeypatch.setattr(replay, "run", lambda *arguments, **options: replace(whole, interrupted=True))
    assert repr(bench.race(calls)).startswith("Interrupted after 1 site")
    monkeypatch.setattr(replay, "in_notebook", lambda: True)
    with pytest.raises(KeyboardInterrupt):
        bench.race(calls)
    assert "Interrupted after 1 site" in capsys.readouterr().out


def test_a_slow_program_gets_enough_rounds_or_a_warning():
    programs = dict.fromkeys(("one", "other"), lambda: time.sleep(0.002))
    assert bench.race_programs(programs, "cpu", seconds=0.001).timings["one"].rounds == 5
    assert "too few" in repr(bench.race_programs(programs, "cpu", seconds=0.001, patience=0))


def test_an_empty_recording_says_so():
    with pytest.raises(ValueError, match="nothing to replay"):
        bench.race(kl.record())


def test_a_race_inside_a_block_is_refused():
    with kl.record() as calls, pytest.raises(ValueError, match="leave the block first"):
        torch.ones(2, 2).triu()
        bench.race(calls)
