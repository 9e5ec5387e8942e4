"""What the prose tells a learner to change or to move, and what they should then see."""

import ast
from typing import NamedTuple

from kernellab.lab.exercises.catalogue import exercise


class Edit(NamedTuple):
    """The cell that has `old` in it is run again, with `new` in its place."""

    says: str
    old: str
    new: str
    shows: str
    """A pattern, which the cell's output must have."""
    is_quick = True

    def applies_to(self, source):
        return self.old in source

    def made(self, source):
        return source.replace(self.old, self.new)


class SolutionEdit(NamedTuple):
    """An exercise's cell is run with the solution in it, which has `new` in the place of `old`."""

    says: str
    name: str
    old: str
    new: str
    shows: str
    is_quick = True

    def applies_to(self, source):
        return f'lab.check("{self.name}"' in source

    def made(self, source):
        solved = f"{exercise(self.name).solution_source()}\n\n\n{source.splitlines()[-1]}"
        assert self.old in solved, self
        return solved.replace(self.old, self.new)


class Move(NamedTuple):
    """The widget of the cell that has `cell` in it is called `it`, and `moves` are made on it."""

    says: str
    cell: str
    moves: str
    shows: str
    is_quick = False

    def applies_to(self, source):
        return self.cell in source

    def made(self, source):
        widget = ast.parse(source).body[-1]
        lines = source.splitlines()
        lines[widget.lineno - 1] = f"it = {lines[widget.lineno - 1]}"
        return "\n".join([*lines, self.moves, "it.picture"])


def _set(says, sweep, shows, plot=None, against=None, **labels):
    controls = {"y": plot, "x": against} | {f"controls[{name!r}]": label for name, label in labels.items()}
    moves = "\n".join(f"it.{control}.label = {label!r}" for control, label in controls.items() if label)
    return Move(says, f'lab.explore("{sweep}"', moves, shows)


def _choose(example, shows):
    choice = f"it.example.value = {example.lower()!r}"
    return Move(f"**{example}.**", "a hole that rounds away", choice, shows)


_STORE = "    tl.store(out + index, 2 * values)"
_MENDED_KERNEL = "tl.load(x + index, mask=index < count), mask"

EDITS = {
    "01-cat-on-the-cpu": [
        Edit("Change `side` to 4", "side = 16", "side = 4", "tile by tile: 16,384"),
        Edit("and then to 128", "side = 16", "side = 128", "tile by tile: 65,536"),
        _set("Set dim to 0", "pr17032-grid", "dim 0", dim="0"),
        _set("Plot against dtype", "pr17032-grid", "against dtype", against="dtype"),
        _set("Set the layout to sliced", "pr17032-grid", "layout sliced", layout="sliced"),
    ],
    "01a-what-a-gpu-is": [
        Edit('Change `"AABB"` to `"ABAB"`', '"AABB"', '"ABAB"', "'total': 10"),
        SolutionEdit(
            "Try `count_sectors(1, 1, 4)`",
            "count-sectors",
            'lab.check("count-sectors", count_sectors)',
            "count_sectors(1, 1, 4)",
            "^5$",
        ),
        Move("Move the slider past", "lab.draw_task", "it.control.value = 10", "Thread 10"),
        Move("then move the slider", "slide_warps", "it.control.value = 8", "32 of 32 ticks"),
        Move("and then to 8", "slide_stride", "it.control.value = 8", "32 sectors"),
    ],
    "01b-triton-from-nothing": [
        Edit(
            "Put the line `print(values)`", _STORE, f"    print(values)\n{_STORE}", r"3\..* 1\..* 4\..* 1\."
        ),
        SolutionEdit(
            "Take the mask off the load alone",
            "mask-the-end",
            "x + index, mask=inside",
            "x + index",
            "Out-of-bounds read",
        ),
        SolutionEdit(
            "With `//` for `cdiv`", "own-launch", "triton.cdiv(len(x), block)", "len(x) // block", "Unwritten"
        ),
        SolutionEdit(
            "Try `tl.store(total, tl.load(total) + tl.sum(values))`",
            "atomic-total",
            "tl.atomic_add(total, tl.sum(values))",
            "tl.store(total, tl.load(total) + tl.sum(values))",
            r"(?is)program 0.*program 1|program 1.*program 0",
        ),
    ],
    "02-cat-on-the-gpu": [
        Edit(
            "Put `kl.cat` in the place",
            "draw_accesses(pr46859.after, turned",
            "draw_accesses(kl.cat, turned",
            "cat: 1 launch",
        ),
        Edit("Give the load the same mask", "tl.load(x + index), mask", _MENDED_KERNEL, "84 of 128 lanes"),
        Edit("it finds a second mistake", "lab.check_function(", "lab.check_function(", r"strides \([^1]"),
        SolutionEdit(
            "Take the mask off the load", "copy-vector", "stride, mask=inside", "stride", "Out-of-bounds read"
        ),
        _set("Set the layout to contiguous", "pr46859-grid", "layout contiguous", layout="contiguous"),
        _set("Set the layout to transposed", "pr46859-grid", "layout transposed", layout="transposed"),
        _set("Set the dtype to uint8", "pr46859-grid", "dtype uint8", dtype="uint8"),
    ],
    "03-triu-and-the-grid": [
        SolutionEdit(
            "Try\n`lab.draw_accesses(batched_triu",
            "batched-triu",
            'lab.check("batched-triu", batched_triu)',
            "lab.draw_accesses(batched_triu, torch.empty(2, 16, 16), torch.rand(2, 16, 16), 0, 64)",
            "1 launch, 8 programs",
        ),
        Move("until `before` fails", "slide_batch", "it.control.value = 65_536", "65,536 matrices"),
        _set("Set the matrix to 3×3", "pr21067-grid", "Device time.*3×3", "device time", matrix="3×3"),
        _set("and then to 256×256", "pr21067-grid", "Device time.*256×256", "device time", matrix="256×256"),
        _set("Set the dtype to uint8", "pr21067-grid", "dtype uint8", dtype="uint8"),
        _set(
            "Set the matrix to 256×256 and the layout to transposed",
            "pr21067-grid",
            "256×256.*transposed",
            matrix="256×256",
            layout="transposed",
        ),
    ],
    "04-scans-that-do-not-wait": [
        Edit("Change `length` to `1000`", "length = 20_000", "length = 1000", "trick: 100%"),
        _set("Plot the device time", "pr42036-grid", "Device time", "device time"),
        _set("Set the dtype to bfloat16", "pr42036-grid", "bfloat16", dtype="bfloat16"),
    ],
    "04b-inside-a-scan": [
        Edit("change `seed` to 2", "seed=1", "seed=2", "Look-back: the runs disagree on [1-9]"),
        Edit("Change `dim=0` to `dim=1`", "tall, dim=0", "tall, dim=1", ": 1 launch"),
        Move("Drag the slider back to 0", "shuffle_tiles", "it.control.value = 0", "Step 0"),
        _set("Set the dim to 1", "scan-grid", "dim 1", dim="1"),
        _set("With dim 1, set the scan to cummax", "scan-grid", "dim 1.*cummax", dim="1", scan="cummax"),
        _set("Plot against dtype, on", "scan-grid", "dtype.*1048576×16", against="dtype", shape="1048576×16"),
    ],
    "05-attention-and-its-guards": [
        Move("Move sequence c", "key of a packed", 'it.boxes[1].value = "2, 14, 34"', "no view reaches"),
        Move(
            "Then make b one token longer",
            "key of a packed",
            'it.boxes[0].value, it.boxes[1].value = "2, 4, 2", "2, 14, 38"',
            "one view reaches",
        ),
        _choose("Holes as long as the sequences", "after: WRONG"),
        _choose("Two sequences and a hole", "before: WRONG"),
        _choose("An empty sequence", "kernellab: in place"),
        Move("Move the slider to 1", "def attend_kernel", "it.control.value = 1", r"program \(1, 0\)"),
        _set("Set the lengths to equal", "pr87241-grid", "lengths equal", lengths="equal"),
        _set("Set the sequences to 256", "pr87241-grid", "sequences 256", sequences="256"),
        _set("Plot against sequences, and", "pr87241-grid", "longest 4", against="sequences", longest="4"),
    ],
    "07-a-ladder-of-kernels": [
        Edit("Change the step of `starts`", "512, 64)", "512, 128)", "^◣ · · ·\n■ ◣ · ·\n"),
        Move("Move the slider to 50", "slide_softmax", "it.control.value = 50", "overlaps: .* are 94% busy"),
        Move("and then to 100", "slide_softmax", "it.control.value = 100", "overlaps: .* are 64% busy"),
        Edit('Change `"causal"` to `"short"`', 'plot("causal")', 'plot("short")', "1,024 tokens"),
        Edit('and then to `"narrow"`', 'plot("causal")', 'plot("narrow")', "dim 64"),
        Edit("Change `30_000` to `500`", "30_000", "500", r"^8 programs: [^\n]*\n$"),
    ],
}
