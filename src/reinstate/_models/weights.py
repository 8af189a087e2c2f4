"""Loads a model's weights, or makes seeded random ones in place."""

import hashlib
from typing import Any

import torch
from accelerate import dispatch_model
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM

from reinstate._errors import InputError, first_line
from reinstate._models import files
from reinstate._models.placement import DeviceMap
from reinstate._models.planted import build_planted
from reinstate._models.spec import PLANTED, ModelSpec


def trained_model(spec: ModelSpec, dtype: torch.dtype, device_map: DeviceMap | str) -> Any:
    if spec.name == PLANTED:
        model = _allocated(spec, dtype, device_map)
        model.load_state_dict(build_planted()[0].state_dict())
        return _dispatched(model, device_map)
    folder = files.locate(spec.source or spec.name, weights=True)
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            device_map=device_map,
            trust_remote_code=spec.trust_remote_code,
            output_loading_info=True,
        )
    except (OSError, ImportError, SafetensorError) as error:
        cause = first_line(error)
        raise InputError(f"The weights of {spec.name} do not load ({cause}). Save or download them again.") from error
    if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
        raise InputError(
            f"{spec.name} lacks {len(missing)} weights of a language model, such as {missing[0]}. "
            "Choose a checkpoint that was saved with its language-model head."
        )
    return model


def random_model(spec: ModelSpec, dtype: torch.dtype, device_map: DeviceMap | str, seed: int) -> Any:
    """The family's own initialisation. No weight exists anywhere but on its final device."""
    model = _allocated(spec, dtype, device_map)
    for holder in (*model.modules(), *model.parameters()):
        vars(holder).pop("_is_hf_initialized", None)
    gpus = sorted({parameter.device.index for parameter in model.parameters() if parameter.is_cuda})
    with torch.random.fork_rng(devices=gpus), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed + (gpus.index(gpu) << 32))  # else layers would repeat
        model.initialize_weights()
    if unset := [name for name, parameter in model.named_parameters() if parameter.flatten()[-1].isnan()]:
        raise InputError(f"{type(model).__name__} does not initialise {unset[0]}. Leave out --random-init for it.")
    # A seed gives other weights on another kind of device, so runs record which weights they really had.
    signs = b"".join((parameter.flatten()[-64:] > 0).cpu().numpy().tobytes() for parameter in model.parameters())
    model.config.random_weights = hashlib.sha256(signs).hexdigest()[:16]
    return _dispatched(model, device_map)


def _allocated(spec: ModelSpec, dtype: torch.dtype, device_map: DeviceMap | str) -> Any:
    if isinstance(device_map, str):
        raise InputError(f"{spec.name} is quantised, so it cannot get random weights. Use its full checkpoint.")
    model = spec.skeleton(dtype).eval()
    for path, module in model.named_modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            fresh = torch.full_like(parameter, torch.nan, device=_device_of(f"{path}.{name}", device_map))
            setattr(module, name, torch.nn.Parameter(fresh))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.to(_device_of(f"{path}.{name}", device_map)))
    model.tie_weights()
    return model


def _device_of(name: str, device_map: DeviceMap) -> Any:
    owners = [owner for owner in device_map if not owner or f"{name}.".startswith(f"{owner}.")]
    return device_map[max(owners, key=len)] if owners else "cpu"


def _dispatched(model: Any, device_map: DeviceMap | str) -> Any:
    spread = isinstance(device_map, dict) and len(set(device_map.values())) > 1
    return dispatch_model(model, device_map) if spread else model
