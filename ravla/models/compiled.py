"""Frozen networks without Python between their operations: ONNX Runtime on a CPU, CUDA graphs on a GPU.

A function is recorded once for each set of input shapes, and then replayed. So it may not read a tensor's values, make
a tensor from Python values (as indexing by a list does), or use weights that change later.
"""

import io
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ravla.core.devices import fast_math

Network = Callable[..., Sequence[Tensor]]  # tensors in, tensors out
OPSET = 20
_recording = threading.Lock()  # torch's exporter and its graph capture each keep global state


class Compiled:
    """`network`, for inputs on any device and outputs on `device`. Several threads may call it at once."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network, self.device = network, device
        self._recorded: dict[tuple[torch.Size, ...], Network] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._recorded:
            with _recording, torch.no_grad():
                if shapes not in self._recorded:
                    record = RECORDERS.get(self.device.type, eager)
                    self._recorded[shapes] = record(
                        self.network, [tensor.to(self.device, copy=True) for tensor in inputs]
                    )
        return self._recorded[shapes](*inputs)


def eager(network: Network, examples: Sequence[Tensor]) -> Network:
    device = examples[0].device

    @torch.no_grad()
    def run(*inputs: Tensor) -> Sequence[Tensor]:
        with fast_math(device):
            return network(*(tensor.to(device) for tensor in inputs))

    return run


def cuda_graph(network: Network, examples: Sequence[Tensor]) -> Network:
    """The graph always reads the memory of `examples`, and always writes that of its first outputs."""
    run, graph, in_use = eager(network, examples), torch.cuda.CUDAGraph(), threading.Lock()
    stream = torch.cuda.Stream(examples[0].device)
    stream.wait_stream(torch.cuda.current_stream(examples[0].device))
    with torch.cuda.stream(stream):
        for _ in range(3):  # libraries choose kernels and allocate in their first calls, which cannot be captured
            run(*examples)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = run(*examples)

    def replay(*inputs: Tensor) -> Sequence[Tensor]:
        with in_use, torch.cuda.device(examples[0].device):
            for example, tensor in zip(examples, inputs, strict=True):
                example.copy_(tensor)
            graph.replay()
            return [output.clone() for output in outputs]

    return replay


def onnx_session(network: Network, examples: Sequence[Tensor]) -> Network:
    """In float32, on the calling thread alone."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # by default the library reports to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(_export(network, examples), options, ["CPUExecutionProvider"])
    used = {entry.name: int(entry.name.removeprefix("input")) for entry in session.get_inputs()}

    def run(*inputs: Tensor) -> Sequence[Tensor]:
        outputs = session.run(None, {name: inputs[place].numpy() for name, place in used.items()})
        return [torch.from_numpy(output) for output in outputs]

    return run


def _export(network: Network, examples: Sequence[Tensor]) -> bytes:
    """By tracing, which takes a fraction of a second; torch's newer exporter would add many seconds to each start."""
    module, file = nn.Module(), io.BytesIO()
    module.forward = lambda *inputs: tuple(network(*inputs))
    names = [f"input{place}" for place in range(len(examples))]
    for transpose in ("aten::mT", "aten::numpy_T"):
        torch.onnx.register_custom_op_symbolic(transpose, _swap_last_axes, OPSET)
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operation for a whole Transformer layer
    try:
        with warnings.catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):  # of constant sizes
            torch.onnx.export(module, tuple(examples), file, input_names=names, opset_version=OPSET, dynamo=False)  # type: ignore[arg-type]
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return file.getvalue()


def _swap_last_axes(graph: Any, tensor: Any) -> Any:
    *others, rows, columns = range(tensor.type().dim())
    return graph.op("Transpose", tensor, perm_i=[*others, columns, rows])


RECORDERS = {"cpu": onnx_session, "cuda": cuda_graph}
