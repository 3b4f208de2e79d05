"""Cache keys that change with a preset's values, and with the user's code that it holds."""

import contextlib
import hashlib
import itertools
import json
import re
import sys
import types
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from coach_ext.core.declared import Declared, is_users
from coach_ext.core.origins import is_installed
from coach_ext.core.plain import stored_fields, to_json

#: What Python and `Declared` put on a class beside its own attributes.
_BOOKKEEPING = re.compile(r"__(?!call__|init__|getitem__).*__|_abc_impl|stored_name|defining_file")
#: Where methods, properties and closures keep what they stand for.
_WRAPPED = ("__func__", "__self__", "fget", "cell_contents")
_PICKLE_PROTOCOL = 2
#: It stands for an object that cannot be described, so that a cache serves only the process that holds the object.
_THIS_PROCESS = uuid.uuid4().hex


@dataclass(frozen=True)
class _Opaque:
    """An open file, a session or the like, of which only the kind is known."""

    kind: str


@dataclass
class _Walk:
    """What is gathered on the way while one value is described."""

    #: By id, the objects that have been described. They are kept alive, so that no id is used again.
    seen: dict[int, object] = field(default_factory=dict)
    has_opaque: bool = False
    #: The texts and paths that the code holds, and the folders from which they might lead to a file.
    texts: set[str] = field(default_factory=set)
    folders: set[Path] = field(default_factory=lambda: {Path()})

    def file_digests(self) -> list[str]:
        """Return a digest of each file that the code names, and so may read when it is called."""
        digests = set()
        for folder, text in itertools.product(self.folders, self.texts):
            with contextlib.suppress(OSError, RuntimeError):  # Most texts are no paths.
                path = folder / Path(text).expanduser()
                if path.is_file():
                    with path.open("rb") as file:
                        digests.add(hashlib.file_digest(file, "sha256").hexdigest())
        return sorted(digests)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(value: object) -> str:
    """Return a key for what is cached of a declared value or a function.

    It follows the user's functions and classes into all that they use, and into the files that they name, but not into
    libraries. Comments and line numbers do not count. If the code uses an object that cannot be described, no other
    process gets the same key.
    """
    walk = _Walk()
    descriptions = [_described(code, walk) for code in _code_in(value)]
    descriptions += walk.file_digests()
    text = json.dumps(to_json(value)) + repr(descriptions)
    if walk.has_opaque:
        text += _THIS_PROCESS
    return _digest(text)


def fingerprint_of_own_code(value: object) -> str | None:
    """Return a digest of what can be described of the user's code in a declared value, or None if it holds none."""
    code = list(_code_in(value))
    return fingerprint_of_code(code) if code else None


def fingerprint_of_code(value: object) -> str:
    """Return a digest of what can be described of a class, a function or any object, with its state."""
    return _digest(repr(_described(value, _Walk())))


def _code_in(value: object) -> Iterator[object]:
    """Yield the user's classes, and everything callable, that a declared value holds."""
    if isinstance(value, Declared):
        if is_users(value):
            yield type(value)
        value = stored_fields(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _code_in(item)
    elif callable(value):
        yield value


def is_library(module: str | None) -> bool:
    """Say whether a module is Python's, ours or an installed package's, and so not the user's own."""
    package = (module or "").partition(".")[0]
    if package == "coach_ext" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return is_installed(file)


def _names_used(code: types.CodeType) -> set[str]:
    """Return the names of the globals and attributes that some code uses, with those of the functions inside it."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_used(constant)
    return names


def _globals_used(function: types.FunctionType) -> list[object]:
    """Return what each name in a function stands for, or None, in its own module and in the user's others that it uses.

    Those other modules are needed for an expression such as `helpers.GAIN`.
    """
    names = sorted(_names_used(function.__code__))
    scopes = [function.__globals__]
    for scope in scopes:  # The list grows on the way.
        modules = [scope[name] for name in names if isinstance(scope.get(name), types.ModuleType)]
        users_scopes = [vars(module) for module in modules if not is_library(module.__name__)]
        scopes += [users_scope for users_scope in users_scopes if users_scope not in scopes]
    return [scope.get(name) for scope in scopes for name in names]


def _parts(value: object) -> object:
    """Return the parts that decide how an object behaves. Those of a library's function or class are not looked at."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType | type) and is_library(value.__module__):
        return value.__qualname__, getattr(value, "__wrapped__", None)
    if isinstance(value, types.FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, _globals_used(value)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if not _BOOKKEEPING.fullmatch(name)}
        return value.__bases__, members
    if isinstance(value, Declared):
        return type(value), stored_fields(value)
    wrapped = [getattr(value, name) for name in _WRAPPED if hasattr(type(value), name)]
    return wrapped or _pickled_parts(value)


def _pickled_parts(value: object) -> object:
    """Return what pickle would store of an object, or an `_Opaque` if it cannot be pickled."""
    try:
        parts = value.__reduce_ex__(_PICKLE_PROTOCOL)
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    except Exception:
        return _Opaque(type(value).__qualname__)


def _described(value: object, walk: _Walk) -> object:
    """Return any object as nested lists of plain values, whose `repr` is the same in every process.

    An object that was described before becomes its number in `walk`, so that cycles end.
    """
    if isinstance(value, str | Path):
        walk.texts.add(str(value))
    if isinstance(value, types.FunctionType) and not is_library(value.__module__):
        walk.folders.add(Path(value.__code__.co_filename).parent)
    if value is None or isinstance(value, int | float | complex | str | bytes):
        return value
    if isinstance(value, _Opaque):
        walk.has_opaque = True
        return value.kind
    if isinstance(value, set | frozenset):
        return sorted(repr(_described(item, walk)) for item in value)
    if type(value) is list or type(value) is tuple:
        return [_described(item, walk) for item in value]
    if id(value) in walk.seen:
        return list(walk.seen).index(id(value))
    walk.seen[id(value)] = value
    parts = list(value.items()) if type(value) is dict else _parts(value)
    return _described(parts, walk)
