"""The loop over a layer's bands: it fills the frames, moves the views, and runs the nests of one band."""

from collections.abc import Callable, Mapping, Sequence

from hwdesc.tir import Buffer, Index, Stmt, nodes
from unicox.codegen.cpu import addressing, framing
from unicox.schedule.bands import Bands, Frame


def generate(
    bands: Bands, buffers: Mapping[str, Buffer], run: int, body: Callable[[Mapping[str, Buffer]], Stmt]
) -> Stmt:
    """`body` takes the buffers as one band sees them. A copy moves `run` bytes at a time."""
    extents = bands.whole.operation.extents

    def band(numbers: list[Index]) -> Stmt:
        prelude: list[Stmt] = []
        origins = find_origins(extents, bands.lengths, numbers, prelude)
        prelude += [fill(frame, origins) for frame in bands.frames.values()]
        moved = dict(buffers)
        for name in (name for name in bands.views if name in buffers):
            offset = sum(origins[axis] * step for axis, step in bands.views[name].items())
            moved[name] = nodes.view(buffers[name], offset, bands.workload.tensors[name].size, prelude)
        return nodes.sequence([*prelude, body(moved)])

    def fill(frame: Frame, origins: Mapping[str, Index]) -> Stmt:
        starts = [
            start + addressing.evaluate(subscript, origins) - subscript.offset
            for subscript, start in zip(frame.access.subscripts, frame.starts, strict=True)
        ]
        name = frame.access.tensor
        box = framing.Box(bands.whole.tensors[name], starts, frame.tensor.shape)
        return framing.copy_box(
            box, buffers[name], buffers[frame.tensor.name], run // frame.tensor.dtype.bytes
        )

    return nodes.nest([("band", count, nodes.SERIAL) for count in bands.counts.values()], band)


def find_origins(
    extents: Mapping[str, int], lengths: Mapping[str, int], numbers: Sequence[Index], prelude: list[Stmt]
) -> dict[str, Index]:
    """Where the band with these numbers starts. The last along each axis is moved back to end at the edge."""
    origins = {}
    for (axis, length), number in zip(lengths.items(), numbers, strict=True):
        last = extents[axis] - length
        origin = nodes.least(number * length, last) if last % length else number * length
        origins[axis] = nodes.let("band", origin, prelude)
    return origins
