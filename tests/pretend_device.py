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
COPIES = []  # the thread and the shape of each copy to the host
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "index_put", "view_as", "expand_as", "grad"}


class Tensor(torch.Tensor):
    device = DEVICE

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if name in ("to", "cpu", "type_as"):
            return _convert(name, *args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            mixes = any(not isinstance(tensor, cls) and tensor.ndim > 0 for tensor in tensors)
            indexes_host = name.endswith("etitem__") and not isinstance(args[0], cls)
            if name in ("numpy", "__array__") or indexes_host or (mixes and name not in _MAY_MIX):
                raise RuntimeError(f"{name} got tensors on two devices")
            result = func(*args, **kwargs)
            if name == "grad":  # A gradient lies where its input does.
                inputs = args[1]
                return tuple(
                    _on_device(gradient) if isinstance(tensor, cls) else gradient
                    for gradient, tensor in zip(result, inputs, strict=True)
                )
            return tree_map_only(torch.Tensor, _on_device, result)


def _on_device(tensor):
    if tensor.dtype == torch.float64:
        raise TypeError("this device has no float64")
    return tensor if isinstance(tensor, Tensor) else tensor.as_subclass(Tensor)


def _convert(name, tensor, *args, **kwargs):
    """Do what the method `name` (`to`, `cpu` or `type_as`) does, and record a copy to the host."""
    arguments = [*args, *kwargs.values()]
    if name == "cpu":
        arguments.append("cpu")
    # A tensor among the arguments stands for its device and its dtype.
    templates = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    for template in templates:
        arguments += [template.device, template.dtype]
    devices = [argument for argument in arguments if isinstance(argument, str | torch.device)]
    dtypes = [argument for argument in arguments if isinstance(argument, torch.dtype)]
    device = devices[0] if devices else tensor.device
    dtype = dtypes[0] if dtypes else None
    with torch._C.DisableTorchFunction():
        moves = torch.device(device) != tensor.device
        converted = tensor.to(dtype or tensor.dtype, copy=moves or kwargs.get("copy", False))
        if torch.device(device) == DEVICE:
            return _on_device(converted)
        if moves:
            COPIES.append((threading.get_ident(), tuple(tensor.shape)))
        return converted.as_subclass(torch.Tensor)


class Present(TorchFunctionMode):
    """Inside this block, tensors can be made on the device and moved to it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.to:
            return _convert("to", *args, **kwargs)
        if kwargs.get("device") == DEVICE:
            return _on_device(func(*args, **kwargs | {"device": "cpu"}))
        return func(*args, **kwargs)


def move(module):
    """Put the weights of a module on the device."""
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            setattr(part, name, nn.Parameter(_on_device(parameter.detach())))
        for name, buffer in part.named_buffers(recurse=False):
            setattr(part, name, _on_device(buffer))
    return module


def split(model, last_layer):
    """Put only `last_layer` on the device. Its inputs follow it, and its output comes back."""

    def to(device, tree):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)

    move(last_layer).register_forward_pre_hook(lambda _, *call: to(DEVICE, call), with_kwargs=True)
    last_layer.register_forward_hook(lambda _, __, output: to("cpu", output))
    return model
