"""What keeps a policy that someone else has sent from running their code, or reading this machine's files."""

from pathlib import Path
from typing import Any

from coach_ext.core.own_classes import StoredIn
from coach_ext.core.stored import require

CHECKPOINT_FOLDER = "checkpoint"
#: They show a folder to be a run or a sweep.
_MARKERS = ("result.json", "sweep.json")
#: As deep as a checkpoint lies in a sweep's folder.
_MOST_LEVELS = 5


def stored_in(file: Path, given: Path) -> StoredIn:
    """A checkpoint with the folders that came with it. `given` is the file or folder that the user has named."""
    folders = [given.resolve()] if given.is_dir() else []
    for place in (file.parent.resolve(), file.resolve().parent):  # The file may be a link.
        around = [place, *place.parents][:_MOST_LEVELS]
        folders += [folder for folder in around if any(_is_ours(folder / marker) for marker in _MARKERS)]
        if place.name == CHECKPOINT_FOLDER:
            folders.append(place.parent)
        elif place != Path.cwd().resolve():
            folders.append(place)
        else:  # A bare file in the present folder may lie beside the user's own, but also beside the run it is from.
            folders += [found.parent for found in place.glob(f"*/{CHECKPOINT_FOLDER}") if any(found.glob("*.ckpt"))]
    return StoredIn(file, sorted(set(folders)))


def _is_ours(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return b"coach-ext" in file.read(100)
    except OSError:
        return False


def require_self_contained(model: bytes) -> None:
    """Raise ValueError if a tensor takes its values from another file.

    Every message is visited, since tensors also stand in subgraphs, functions, attributes and sparse tensors.
    """
    import onnx

    try:
        waiting: list[Any] = [onnx.load_from_string(model)]
    except Exception:
        raise ValueError("its network is no ONNX model") from None
    require(waiting[0].HasField("graph"), "its network is no ONNX model")
    while waiting:
        if isinstance(message := waiting.pop(), onnx.TensorProto):
            is_outside = message.data_location != onnx.TensorProto.DEFAULT or message.external_data
            require(not is_outside, "its network asks for data from another file, which is not allowed")
            continue
        for field, value in message.ListFields():
            if field.message_type:
                waiting += [value] if hasattr(value, "ListFields") else value
