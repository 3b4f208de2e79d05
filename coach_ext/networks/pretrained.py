"""Finds and reads a ResNet's pretrained weights, without TensorFlow. Only safetensors are read: they run no code."""

import logging
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.errors import missing_extra
from coach_ext.networks import resnet_layout
from coach_ext.parameters.network import ResNet

_HUB_PREFIX, _HUB_FILE = "hf:", "model.safetensors"


def _download(repository: str) -> Path:
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE), str):
        return Path(cached)
    console.say(f"Downloading {repository} from Hugging Face.")
    return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))


def _find(layer: ResNet) -> Path:
    name = f"{_HUB_PREFIX}timm/resnet{layer.depth}.a1_in1k" if layer.weights == "imagenet" else str(layer.weights)
    if not name.startswith(_HUB_PREFIX):
        if not Path(name).expanduser().is_file():
            raise layer.error("weights", f"there is no file {name}. Give 'imagenet', 'hf:REPOSITORY' or a file.")
        return Path(name).expanduser()
    try:
        return _download(name.removeprefix(_HUB_PREFIX))
    except ImportError:
        raise
    except Exception as error:  # The hub passes on those of whichever HTTP library it uses.
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise layer.error(
            "weights", f"{name} cannot be downloaded ({cause}). Give the path of its {_HUB_FILE}, or None."
        ) from None


def read_pretrained(layer: ResNet) -> dict[str, np.ndarray]:
    """Every tensor that the layer needs, under timm's names."""
    try:
        import safetensors.numpy

        path = _find(layer)
    except ImportError:
        raise missing_extra("pretrained", "A ResNet with pretrained weights") from None
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise layer.error("weights", f"{path} is no readable .safetensors file ({error}). Save it as one.") from None
    wanted = {
        name: shape
        for unit in resnet_layout.units(layer.depth)
        for name, shape in resnet_layout.tensor_shapes(unit).items()
    }
    held = {name: value.shape for name, value in tensors.items() if not name.startswith("fc.") and value.ndim}
    if misfits := [name for name in wanted | held if wanted.get(name) != held.get(name)]:
        raise layer.error(
            "weights", f"{path} is not timm's ResNet-{layer.depth}: {misfits[0]} differs. Check the depth and the file."
        )
    return {name: tensors[name] for name in wanted}
