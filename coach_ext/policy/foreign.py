"""What keeps a policy that someone else has sent from running their code, or reading this machine's files."""

from pathlib import Path

from coach_ext.core.own_classes import StoredIn
from coach_ext.core.stored import require

CHECKPOINT_FOLDER = "checkpoint"
#: These files show a folder to be a run or a sweep.
_MARKERS = ("result.json", "sweep.json")
#: A marker names its format within this many bytes.
_HEADER_BYTES = 100
#: A checkpoint lies at most this deep in a sweep's folder.
_MOST_LEVELS = 5


def stored_in(file: Path, given: Path) -> StoredIn:
    """Return a checkpoint with the folders that came with it. `given` is the file or folder that the user has named."""
    folders = [given.resolve()] if given.is_dir() else []
    for place in (file.parent.resolve(), file.resolve().parent):  # The file may be a link.
        folders += _runs_and_sweeps_around(place)
        if place.name == CHECKPOINT_FOLDER:
            folders.append(place.parent)
        elif place != Path.cwd().resolve():
            folders.append(place)
        else:
            # A bare file in the present folder may lie beside the user's own, but also beside the run it is from.
            folders += _runs_inside(place)
    return StoredIn(file, sorted(set(folders)))


def _runs_and_sweeps_around(place: Path) -> list[Path]:
    enclosing = [place, *place.parents][:_MOST_LEVELS]
    return [folder for folder in enclosing if any(_is_our_document(folder / marker) for marker in _MARKERS)]


def _runs_inside(place: Path) -> list[Path]:
    checkpoint_folders = place.glob(f"*/{CHECKPOINT_FOLDER}")
    return [folder.parent for folder in checkpoint_folders if any(folder.glob("*.ckpt"))]


def _is_our_document(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return b"coach-ext" in file.read(_HEADER_BYTES)
    except OSError:
        return False


def require_self_contained(model: bytes) -> None:
    """Raise ValueError if a tensor of an ONNX model takes its values from another file.

    Every message is visited, since tensors also stand in subgraphs, functions, attributes and sparse tensors.
    """
    import onnx

    try:
        root = onnx.load_from_string(model)
    except Exception:
        raise ValueError("its network is no ONNX model") from None
    require(root.HasField("graph"), "its network is no ONNX model")
    waiting = [root]
    while waiting:
        message = waiting.pop()
        if isinstance(message, onnx.TensorProto):
            is_outside = message.data_location != onnx.TensorProto.DEFAULT or message.external_data
            require(not is_outside, "its network asks for data from another file, which is not allowed")
            continue
        for field, value in message.ListFields():
            if not field.message_type:
                continue
            is_single_message = hasattr(value, "ListFields")
            if is_single_message:
                waiting.append(value)
            else:
                waiting.extend(value)
