"""A second device for a machine that has only a CPU.

Its tensors say that they are on MPS, and keep its rules: no float64, no NumPy view, and no
arithmetic with a tensor of the host. Each copy to the host is recorded, with its thread.
"""

import threading

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("mps")
COPIES = []  # the thread and the shape of each
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "index_put", "view_as", "expand_as", "grad"}


class Tensor(torch.Tensor):
    device = DEVICE

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        given = [own for own in tree_leaves((args, kwargs)) if isinstance(own, torch.Tensor)]
        if name in ("to", "cpu", "type_as"):
            return _moved(name, *args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            mixes = any(not isinstance(own, cls) and own.ndim for own in given)
            indexes_host = name.endswith("etitem__") and not isinstance(args[0], cls)
            if name in ("numpy", "__array__") or indexes_host or (mixes and name not in _MAY_MIX):
                raise RuntimeError(f"{name} got tensors on two devices")
            result = func(*args, **kwargs)
            if name == "grad":  # A gradient lies where its input does.
                pairs = zip(result, args[1], strict=True)
                return tuple(_placed(own) if isinstance(x, cls) else own for own, x in pairs)
            return tree_map_only(torch.Tensor, _placed, result)


def _placed(tensor):
    if tensor.dtype == torch.float64:
        raise TypeError("this device has no float64")
    return tensor if isinstance(tensor, Tensor) else tensor.as_subclass(Tensor)


def _moved(name, tensor, *args, **kwargs):
    given = [*args, *kwargs.values(), *["cpu"] * (name == "cpu")]
    given += [own for x in given if isinstance(x, torch.Tensor) for own in (x.device, x.dtype)]
    device = next((own for own in given if isinstance(own, str | torch.device)), tensor.device)
    dtype = next((own for own in given if isinstance(own, torch.dtype)), None)
    with torch._C.DisableTorchFunction():
        moves = torch.device(device) != tensor.device
        result = tensor.to(dtype or tensor.dtype, copy=moves or kwargs.get("copy", False))
        if torch.device(device) == DEVICE:
            return _placed(result)
        if moves:
            COPIES.append((threading.get_ident(), tuple(tensor.shape)))
        return result.as_subclass(torch.Tensor)


class Present(TorchFunctionMode):
    """Inside this block, tensors can be made on the device and moved to it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.to:
            return _moved("to", *args, **kwargs)
        if kwargs.get("device") == DEVICE:
            return _placed(func(*args, **kwargs | {"device": "cpu"}))
        return func(*args, **kwargs)


def move(module):
    """Put the weights of a module on the device."""
    for part in module.modules():
        for name, own in part.named_parameters(recurse=False):
            setattr(part, name, nn.Parameter(_placed(own.detach())))
        for name, own in part.named_buffers(recurse=False):
            setattr(part, name, _placed(own))
    return module


def split(model, last_layer):
    """Only this layer goes to the device. Its inputs follow, and its output comes back."""

    def to(device, tree):
        return tree_map_only(torch.Tensor, lambda own: own.to(device), tree)

    move(last_layer).register_forward_pre_hook(lambda _, *call: to(DEVICE, call), with_kwargs=True)
    last_layer.register_forward_hook(lambda _, __, output: to("cpu", output))
    return model
