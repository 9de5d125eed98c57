"""A compiled function that counts its traces, and results as plain data."""

import dataclasses

import numpy as np
import torch

import batchtree as bt


class Compiled:
    def __init__(self, function, backend="eager", **options):
        torch.compiler.reset()
        self.traces = self.graphs = 0

        def counting(graph, inputs):
            self.graphs += 1
            return torch._dynamo.lookup_backend(backend)(graph, inputs)

        self._function = torch.compile(function, backend=counting, **options)

    def __call__(self, *args):
        # pytest listens to this log, which makes the tracer describe all that it does.
        torch._logging._internal.trace_log.handlers.clear()
        before = traced_frames()
        try:
            return self._function(*args)
        finally:
            self.traces += traced_frames() - before


def traced_frames():
    return sum(torch._dynamo.convert_frame.FRAME_COMPILE_COUNTER.values())


def shown(value):
    """All that a program can tell of a result, with the exact classes."""
    kind = type(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        return kind, value.dtype, value.shape, repr(value.tolist()), getattr(value, "requires_grad", None)
    if isinstance(value, bt.TensorDict):
        labels = value.batch_size, value.names, value.device, value.is_locked
        return kind, shown(labels), [(key, shown(entry)) for key, entry in value.items()]
    if bt.is_tensorclass(value):
        return kind, shown(value._tensordict)
    if dataclasses.is_dataclass(value):
        return kind, shown(dict(sorted(vars(value).items())))
    if isinstance(value, bt.NonTensorData | bt.NonTensorStack):
        return kind, tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return kind, shown(list(value.items()))
    return kind, [shown(each) for each in value] if isinstance(value, tuple | list) else value
