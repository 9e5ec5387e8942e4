"""The profile of torch's jagged attention as a picture, and timings cut down to some of torch's ways."""

from dataclasses import replace

from kernellab.lab.display.style import Picture, drawing, footnote, headline, looks
from kernellab.lab.display.text import figure
from kernellab.lab.figures.readings import contenders_of
from kernellab.lab.figures.timings import Timings
from kernellab.lab.lessons.attention import call_profile
from kernellab.lab.lessons.attention.call_profile import KERNEL, Profile
from kernellab.lab.sweeps import sources


def only(timings: Timings, *contenders: str) -> Timings:
    """The same timings, with these contenders alone."""
    known = contenders_of(timings.results.rows)
    if not contenders or not set(contenders) <= set(known):
        raise ValueError(f"only(): expected some of {', '.join(map(repr, known))}, but got {contenders!r}")
    rows = tuple(
        replace(row, contenders={name: row.contenders[name] for name in contenders if name in row.contenders})
        for row in timings.results.rows
    )
    return replace(timings, results=replace(timings.results, rows=rows))


def profile_jagged() -> Picture:
    """The steps of torch's attention on a tiny jagged batch: profiled on this GPU, or from a recording."""
    live = sources.triton_device() == "cuda"
    return _draw_profile(
        call_profile.measure_profile("cuda") if live else Profile.load(call_profile.RECORDING), not live
    )


def _draw_profile(profile: Profile, recorded: bool) -> Picture:
    whole, theirs = sum(step.us for step in profile.steps), profile.timings["torch"]
    shares = [100 * step.us / whole for step in profile.steps]
    title = f"Torch's call on 4 short jagged sequences: {figure(theirs.us)} µs"
    if theirs.device_us:
        title += f", of which the GPU works for {figure(theirs.device_us)} µs"
    origin = sources.origin(profile.machine, recorded)
    foot = (
        f"{origin} A call enters {profile.python_calls:,} Python functions, and the profiler stretches it to "
        f"{figure(whole)} µs, so Python's share looks larger than it is. "
        f"kernellab takes {figure(profile.timings['kernellab'].us)} µs on the same tensors."
    )
    with drawing(1.5 + 0.3 * len(shares)) as page:
        axes = page.add_subplot()
        colours = ["k" if step.name == KERNEL else looks(["torch"])["torch"].colour for step in profile.steps]
        bars = axes.barh([step.name for step in profile.steps], shares, 0.65, color=colours)
        axes.bar_label(bars, fmt="%.0f%%", padding=3)
        axes.set(xlabel="share of the host's time (%)", xlim=(0, 1.1 * max(shares)))
        axes.invert_yaxis()
        axes.tick_params(axis="y", length=0)
        headline(page, title)
        footnote(page, foot)
        steps = (f"{step.name} {share:.0f}%" for step, share in zip(profile.steps, shares, strict=True))
        return Picture(page, f"{title}. {', '.join(steps)}. {origin}")
