"""Running exported graphs: OpenVINO on CPUs, ONNX Runtime on GPUs."""

import os
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from lesion.errors import LesionError
from lesion.inference import compiled
from lesion.inference.manifest import read_checked, read_manifest
from lesion.system import storage
from lesion.system.arrays import Batch, concatenate, select, spans
from lesion.system.cache import key_of
from lesion.system.compute import Compute

Graph = Callable[[Batch], Batch]
_CUDA, _GPU_IMAGES = "CUDAExecutionProvider", 8
_OUT_OF_MEMORY = re.compile(r"alloc|out of memory|failed to map segment|temporarily unavailable", re.IGNORECASE)

# Both runtimes' bindings set up C++ statics on first use, and some run Python meanwhile. A second thread then holds the
# GIL while it waits for the static, which waits for the GIL. So first uses take turns.
_first_use = threading.Lock()


def _openvino() -> Any:
    with _first_use:
        return _start_openvino()


@cache
def _start_openvino() -> Any:
    if "openvino" not in sys.modules:
        # Importing the model converter sends an analytics event, and OpenVINO does without it when it is absent.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        try:
            import openvino
        finally:
            del sys.modules["openvino.tools.ovc"]
    import openvino

    # Graphs compile several at once, so a trivial one goes first.
    core, port = openvino.Core(), openvino.op.Parameter(openvino.Type.f32, openvino.PartialShape([-1]))
    settings = _settings(Compute(1), "f32")
    trivial = _compile(core, openvino.Model([openvino.op.Result(port.output(0))], [port]), settings)
    _import(core, np.array(trivial.export_model().getbuffer()), settings)
    return core


def _settings(compute: Compute, hint: str) -> dict[str, object]:
    settings = {"INFERENCE_NUM_THREADS": compute.threads, "NUM_STREAMS": compute.streams}
    # Pinned threads would put every Ray worker on the same core.
    return settings | {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True, "INFERENCE_PRECISION_HINT": hint}


def _compile(core: Any, model: Any, settings: Mapping[str, object]) -> Any:
    model.reshape({port: [1, *list(port.partial_shape)[1:]] for port in model.inputs})
    return core.compile_model(model, "CPU", settings)


def _import(core: Any, exported: np.ndarray, settings: Mapping[str, object]) -> Any:
    """The result reads its weights from `exported`, which must outlive it."""
    return core.import_model(sys.modules["openvino"].Tensor(exported, shared_memory=True), "CPU", settings)


def _compiled_for(core: Any) -> list[object]:
    """The runtime and the processor. Virtual machines give unlike processors one name, so their instructions count."""
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return [sys.modules["openvino"].get_version(), processor, np.show_config("dicts")["SIMD Extensions"]]


def cpu_precision() -> str:
    """What this processor runs a graph in, unless that is exact. Never fp16, OpenVINO's unvalidated choice on Arm."""
    return "bf16" if _openvino().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "bf16" else "fp32"


def _name(port: Any) -> str:
    """A port also takes the names of nodes that were folded into it, which look like paths."""
    return next(name for name in port.names if name.isidentifier())


class _CompiledGraph(ABC):
    _has_run = False

    @abstractmethod
    def _run(self, batch: Batch) -> Batch: ...

    def __call__(self, batch: Batch) -> Batch:
        if not self._has_run:
            with _first_use:
                if not self._has_run:
                    outputs = self._run(batch)
                    self._has_run = True
                    return outputs
        return self._run(batch)


class CpuGraph(_CompiledGraph):
    """Runs one image at a time: as fast as batches on a CPU, and no answer can depend on its neighbours."""

    def __init__(self, onnx: Path | bytes, compute: Compute, exact: bool, digest: str | None = None) -> None:
        """With the `digest` of `onnx`, it is compiled once on this machine."""
        core, settings = _openvino(), _settings(compute, "f32" if exact or cpu_precision() == "fp32" else "bf16")
        key = digest and key_of(digest, settings, _compiled_for(core))
        self._compiled: Any = None
        if key and (exported := compiled.find(key)) is not None:
            with suppress(RuntimeError):
                self._compiled, self._exported = _import(core, exported, settings), exported
        if self._compiled is None:
            self._compiled = _compile(core, core.read_model(onnx), settings)
            if key:
                with suppress(RuntimeError, MemoryError):
                    compiled.keep(key, self._compiled.export_model().getvalue())
        self._inputs = [_name(port) for port in self._compiled.inputs]
        self._outputs = [_name(port) for port in self._compiled.outputs]
        self._thread = threading.local()

    def _run(self, batch: Batch) -> Batch:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        results = []
        for row in range(len(batch[self._inputs[0]])):
            outputs = self._thread.request.infer({name: batch[name][row : row + 1] for name in self._inputs})
            results.append(dict(zip(self._outputs, outputs.to_tuple(), strict=True)))
        return results[0] if len(results) == 1 else concatenate(results)


def _gpu_advice(runtime_cuda: str) -> str:
    """ONNX Runtime uses the CUDA libraries that torch's wheel brings. Its cuDNN package names their version."""
    from importlib.metadata import PackageNotFoundError, requires

    with suppress(PackageNotFoundError):
        brought, needed = re.search(r"nvidia-cudnn-cu(\d+)", str(requires("torch"))), runtime_cuda.partition(".")[0]
        if brought and needed and brought[1] != needed:
            return (
                f"It is built for CUDA {needed}, and torch brings CUDA {brought[1]}. "
                f"Install torch for CUDA {needed}, or onnxruntime-gpu for CUDA {brought[1]}."
            )
    return "Check that onnxruntime-gpu fits the driver, or hide the GPU with CUDA_VISIBLE_DEVICES=''."


class GpuGraph(_CompiledGraph):
    """Runs a few images at a time and gives its memory back, since a model's many graphs share one card."""

    def __init__(self, onnx: Path | bytes, provider: str = _CUDA, exact: bool = False) -> None:
        with _first_use:
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            import onnxruntime

            self._run_options, options = onnxruntime.RunOptions(), {}
            if provider == _CUDA:
                onnxruntime.preload_dlls()  # torch's wheels bring CUDA and cuDNN.
                options = {"use_tf32": "0" if exact else "1", "cudnn_conv_algo_search": "HEURISTIC"}
                self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
            self._session = onnxruntime.InferenceSession(onnx, providers=[(provider, options)])
        if provider not in self._session.get_providers():
            raise LesionError(f"ONNX Runtime cannot use a GPU here. {_gpu_advice(onnxruntime.cuda_version or '')}")

    def _run(self, batch: Batch) -> Batch:
        fed = {port.name: batch[port.name] for port in self._session.get_inputs()}
        names = [port.name for port in self._session.get_outputs()]
        single = self._session.get_inputs()[0].shape[0] == 1  # as a user's ONNX trunk may be
        parts = spans(len(next(iter(fed.values()))), 1 if single else _GPU_IMAGES)
        outputs = (self._session.run(names, select(fed, part), self._run_options) for part in parts)
        return concatenate([dict(zip(names, values, strict=True)) for values in outputs])


class Runtime:
    """The files of one folder, each checked and loaded when first used. Only the cache's files have no `digests`."""

    def __init__(self, folder: str, compute: Compute, digests: Mapping[str, str] | None = None) -> None:
        self.folder, self.compute, self._digests = folder, compute, digests
        self._graphs: dict[str, Graph] = {}
        self._locks: dict[str, threading.Lock] = {}

    @classmethod
    def for_model(cls, location: str) -> Self:
        """For reading or copying a model's files."""
        folder, manifest = read_manifest(location)
        return cls(folder, Compute(), manifest.files)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.folder, self.compute, self._digests)

    def read(self, name: str) -> bytes:
        """Everything that uses a model's file gets it here."""
        return read_checked(self.folder, name, self._digests)

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            self.read(name)

    def graph(self, name: str, exact: bool = False) -> Graph:
        """`exact` is for small graphs, where bf16 would save no time."""
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._graphs:
                self._graphs[name] = self._load(name, exact or self.compute.exact)
            return self._graphs[name]

    def _load(self, name: str, exact: bool) -> Graph:
        location = storage.join(self.folder, name)
        try:
            onnx, digest = self.read(name), (self._digests or {}).get(name)
            return GpuGraph(onnx, exact=exact) if self.compute.gpu else CpuGraph(onnx, self.compute, exact, digest)
        except (LesionError, OSError):
            raise
        except Exception as error:  # The two runtimes' errors share no other base.
            detail = " ".join(str(error).split()) or type(error).__name__
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(detail):
                problem = f"There is not enough memory to load {location}. Free some, or raise this job's limit."
            elif self._digests is None:
                problem = f"{location} does not load. Delete its folder from the cache."
            else:
                problem = f"{location} is undamaged, but does not load here. Check this job's memory limit."
            raise LesionError(f"{problem} ({detail})") from error

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        return load(self.read(name))
