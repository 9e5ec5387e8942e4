"""A start-up script for a notebook's kernel: a view raises if its recording shows something else.

The notebook makes each view anyway, so comparing costs nothing.
"""


def _compare_views_with_recordings():
    from operator import attrgetter

    from kernellab import lab
    from kernellab.lab import triton
    from kernellab.lab.tracer.trace import Trace
    from kernellab.lab.views.machine_code import MachineCode
    from kernellab.lab.views.recordings import Call
    from kernellab.runtime.backends import has_triton

    def drawn(trace):
        # A region's number depends on what else torch allocated meanwhile.
        return trace.programs, [
            (one.program, one.kind, trace.regions[one.region].name, one.width, one.offsets.tolist())
            for one in trace.accesses
        ]

    def same_accesses(view, recorded):
        return drawn(view.trace) == drawn(Trace.from_document(recorded["trace"]))

    def same_code(view, recorded):
        kept = list(map(MachineCode._make, recorded[view.card.value]))
        # Another Triton makes other code of the same kernels.
        read = attrgetter("kernel", "warps", *["ir"] * (recorded["triton"] == triton.__version__))
        return list(map(read, view.kernels)) == list(map(read, kept))

    def watch(name, kind, own_keywords, is_same):
        make = getattr(lab, name)

        def checked(function, /, *arguments, **keywords):
            view = make(function, *arguments, **keywords)
            passed_on = {key: value for key, value in keywords.items() if key not in own_keywords}
            call = Call.checked(name, function, arguments, passed_on)
            recorded = call.load(kind)
            if recorded is not None and not is_same(view, recorded):
                raise AssertionError(
                    f"the recording of {name}({call.label()}) is stale: "
                    "run `python -m kernellab.maintenance.execute`"
                )
            return view

        setattr(lab, name, checked)

    watch("draw_accesses", "accesses", ("least", "start"), same_accesses)
    if has_triton():
        watch("compiled", "compiled", ("card",), same_code)


_compare_views_with_recordings()
