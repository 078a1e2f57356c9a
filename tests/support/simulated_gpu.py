"""A GPU for machines without one. Its tensors lie in the CPU's memory, and are told apart by a mark on their storage.

As CUDA does, it refuses an operation on tensors of both devices, NumPy's view of one, and a CPU's generator.
It also notes the operations that torch's documentation names as synchronising.
"""

import contextlib
import os
import sys
import threading
import traceback
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
FREE_BYTES = 4 * 10**9
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward"}
_TAKE_ONLY_A_SHAPE = {"view_as", "expand_as", "reshape_as"}
_READ_VALUES = {"item", "tolist", "__float__", "__int__", "__bool__", "__index__", "equal", "new_tensor"}
_READ_VALUES |= {"nonzero", "masked_select", "bincount", "unique"}  # The size of the result depends on them.


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(_storage(tensor), "is_on_gpu", False)


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _marked(result, on_gpu, inputs=()):
    """Outputs that share an input's memory are on its device already."""
    shared = {id(_storage(each)) for each in inputs}
    for tensor in _tensors(result):
        if id(_storage(tensor)) not in shared:
            _storage(tensor).is_on_gpu = on_gpu
    return result


def _needs_the_values(name, args):
    if name in ("__getitem__", "__setitem__"):
        return any(each.dtype == torch.bool or not is_on_gpu(each) for each in _tensors(args[1]))
    return name in _READ_VALUES


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.biases = []
        """The address of the bias in each product on the GPU."""
        self.waits = []
        """The file and line of each operation that would have made the CPU wait for the GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        inputs = _tensors((args, kwargs))
        on_gpu = self._common_device(name, args, inputs)
        if name == "copy_" and is_on_gpu(args[0]) != is_on_gpu(args[1]) and not (on_gpu and kwargs.get("non_blocking")):
            self._note_wait()
        if on_gpu and _needs_the_values(name, args):
            self._note_wait()
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert a tensor on the simulated GPU to numpy")
        if name == "linear" and on_gpu and len(args) > 2 and args[2] is not None:
            self.biases += [] if torch._C._functorch.is_functorch_wrapped_tensor(args[2]) else [args[2].data_ptr()]
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            if on_gpu and name == "tensor":
                self._note_wait()
            if name == "as_tensor":
                return self._move("to", function(*args, **kwargs), GPU if on_gpu else CPU)
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU's generator cannot draw on the simulated GPU")
        result = function(*args, **kwargs)
        return result if name == "_parse_to" else _marked(result, on_gpu, inputs)

    def _note_wait(self):
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next(frame for frame in stack if frame.f_globals["__name__"].split(".")[0] not in ("torch", __name__))
        self.waits.append(f"{caller.f_globals['__name__']}:{caller.f_lineno}")

    def _attribute(self, getter, tensor):
        on_gpu, name = is_on_gpu(tensor), getattr(getter.__self__, "__name__", "")
        known = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return known[name] if on_gpu and name in known else _marked(getter(tensor), on_gpu, [tensor])

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = GPU if is_on_gpu(args[0]) else CPU, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if on_gpu != is_on_gpu(tensor) and tensor.numel() and not (on_gpu and kwargs.get("non_blocking")):
            self._note_wait()
        moved = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != is_on_gpu(tensor))
        return _marked(moved, on_gpu, [tensor])

    def _common_device(self, name, args, inputs):
        if name in _TAKE_ONLY_A_SHAPE or name in _MAY_MIX:
            return is_on_gpu(inputs[0])
        if name in ("__getitem__", "__setitem__"):  # A GPU's tensor takes the CPU's indices, but not the reverse.
            indices = [each for each in _tensors(args[1]) if is_on_gpu(each)]
            inputs = [args[0], *indices, *_tensors(args[2:])]
        on_gpu = any(map(is_on_gpu, inputs))
        if on_gpu and any(each.dim() and not is_on_gpu(each) for each in inputs):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found the CPU and the GPU")
        return on_gpu


@contextlib.contextmanager
def simulated_gpu():
    answers = {"is_available": True, "is_bf16_supported": False, "mem_get_info": (FREE_BYTES, FREE_BYTES)}
    answers["device_count"] = 1
    stand_ins = {name: mock.Mock(return_value=answer) for name, answer in answers.items()}
    with mock.patch.multiple(torch.cuda, **stand_ins, default_generators=[torch.Generator()]), SimulatedGpu() as mode:
        yield mode


def _with_the_gpu(run):
    """Each thread has torch modes of its own."""

    def wrapped(thread):
        with SimulatedGpu():
            run(thread)

    return wrapped


def plug_in_if_visible():
    """For the rest of this process. The machine seems to have the GPUs 0 and 1."""
    global _for_good
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("0", "1"):
        _for_good = simulated_gpu()
        _for_good.__enter__()
        threading.Thread.run = _with_the_gpu(threading.Thread.run)
