"""Which dense layers may read a flattened image, where no graph tells."""

from __future__ import annotations

from dataclasses import replace

from irgraph.porting.weights.entries import Entry

_DOUBT = 'it may follow a Flatten, and then needs "(HWC)O -> O(CHW)"; otherwise "IO -> OI"'


def doubting_flattened(entries: list[Entry]) -> list[Entry]:
    """A layer is in doubt if it has a multiple of some convolution's channels as inputs.

    It is cleared by a layer that gives exactly that many features, and cannot come after it.
    """
    kernels = [each for each in entries if each.role == "weight" and each.data.shape[1:]]
    channels = {_outputs(each) for each in kernels if each.kind == "Conv"} - {0, 1}
    dense = [each for each in kernels if each.kind == "Linear"]
    suspects = {each for each in dense if any(_inputs(each) % count == 0 for count in channels)}
    inner = set(map(_outputs, dense))
    widths = channels | {_inputs(each) for each in entries if each.role == "weight_hh_l0"}
    widths |= {_inputs(each) for each in dense if each not in suspects} - inner
    pending = set(dense)
    while clear := {each for each in pending if each.is_ruled or _inputs(each) in widths}:
        widths |= set(map(_outputs, clear))
        pending -= clear
    suspects &= pending
    # Those further down a chain will be cleared with its first.
    later = {_outputs(each) for each in suspects if _outputs(each) != _inputs(each)}
    first = {each for each in suspects if _inputs(each) not in later} or suspects
    return [
        replace(each, doubt=each.doubt or _DOUBT) if each in first else each for each in entries
    ]


def _outputs(entry: Entry) -> int:
    return entry.data.shape[0]


def _inputs(entry: Entry) -> int:
    return entry.data.shape[1]
