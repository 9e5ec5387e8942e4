"""Handouts: an assignment without its solutions, which is run to prove it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from kernellab.lab.teaching.assignment import Assignment, try_out
from kernellab.lab.teaching.limits import Limits
from kernellab.lab.teaching.session import Files, Outcome
from kernellab.workloads.documents import write_atomically


def write_handout(assignment: Assignment, folder: Path, limits: Limits, force: bool = False) -> list[str]:
    """Gives what the instructor should know. Nothing is written unless every file is fit to hand out."""
    files = assignment.handout()
    _check_places(assignment, files, folder, force)
    handed = try_out(files, limits)
    for name, outcome in handed.items():
        if passed := outcome.passed():
            raise ValueError(
                f"{name}: {passed[0]} would be handed out solved. Put its solution between the lines "
                "### BEGIN SOLUTION and ### END SOLUTION"
            )
    own = try_out(assignment.files, limits)
    _check_definitions(own, handed)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    exercises = dict.fromkeys(name for outcome in own.values() for name in outcome.functions)
    return [
        f"Wrote {', '.join(files)} to {folder}.",
        f"Exercises: {', '.join(exercises) or 'none'}.",
        *remarks_on(own),
        *(
            f"Students can read the reference of {name}. If that gives it away, list the answers instead."
            for name in dict.fromkeys(name for one in handed.values() for name in one.open_references)
        ),
    ]


def remarks_on(outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """What is wrong with the instructor's own copy. Answers that are still blank are not."""
    for file, outcome in outcomes.items():
        yield from (f"{file}: {error}" for error in outcome.errors)
        for name, (kind, message) in outcome.verdicts.items():
            if kind not in ("passed", "not solved yet"):
                yield f"{file}: the answer to {name} does not pass ({kind}). {message}"


def _check_places(assignment: Assignment, files: Files, folder: Path, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file, and must be a folder")
    if folder.exists() and any(folder.samefile(path.parent) for path in assignment.paths):
        raise ValueError(f"{folder} holds your own copy, with its solutions: choose another folder")
    for name, content in files.items():
        if (path := folder / name).exists() and path.read_bytes() != content and not force:
            raise ValueError(f"{path} exists, and differs: pass --force to replace it")


def _check_definitions(own: Mapping[str, Outcome], handed: Mapping[str, Outcome]) -> None:
    kept = {name for outcome in handed.values() for name in outcome.defined}
    if lost := [name for outcome in own.values() for name in outcome.defined if name not in kept]:
        errors = [error for outcome in handed.values() for error in outcome.errors]
        cause = f" ({errors[0]})" if errors else ""
        raise ValueError(f"the definition of {lost[0]} needs something that is marked as a solution{cause}")
