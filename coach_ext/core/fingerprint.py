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
from typing import Any

from coach_ext.core.declared import Declared, is_users
from coach_ext.core.plain import stored_fields, to_json

#: What Python and `Declared` put on a class beside its own attributes.
_BOOKKEEPING = re.compile(r"__(?!call__|init__|getitem__).*__|_abc_impl|stored_name|_file")
#: Where methods, properties and closures keep what they stand for.
_WRAPPED = ("__func__", "__self__", "fget", "cell_contents")


#: It stands for an object that cannot be described, so that a cache serves only the process that holds the object.
_THIS_PROCESS = uuid.uuid4().hex


@dataclass(frozen=True)
class _Opaque:
    """An open file, a session or the like, of which only the kind is known."""

    kind: str


@dataclass
class _Walk:
    #: By id, the objects that have been described. They are kept alive, so that no id is used again.
    seen: dict[int, Any] = field(default_factory=dict)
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


def fingerprint(value: Any) -> str:
    """Return a key for what is cached of a declared value or a function.

    It follows the user's functions and classes into all that they use, and into the files that they name, but not into
    libraries. Comments and line numbers do not count. If the code uses an object that cannot be described, no other
    process gets the same key.
    """
    walk = _Walk()
    code = [_described(item, walk) for item in _code_in(value)]
    code += walk.file_digests()
    return _digest(json.dumps(to_json(value)) + repr(code) + (_THIS_PROCESS if walk.has_opaque else ""))


def fingerprint_of_own_code(value: Any) -> str | None:
    """Return a digest of what can be described of the user's code in a declared value, or None if it holds none."""
    code = list(_code_in(value))
    return fingerprint_of_code(code) if code else None


def fingerprint_of_code(value: Any) -> str:
    """Return a digest of what can be described of a class, a function or any object, with its state."""
    return _digest(repr(_described(value, _Walk())))


def _code_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Declared):
        if is_users(value):
            yield type(value)
        value = stored_fields(value)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _code_in(item)
    elif callable(value):
        yield value


def is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    return package in (*sys.stdlib_module_names, "coach_ext") or bool({"site-packages", "dist-packages"} & {*folders})


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(item) for item in code.co_consts if isinstance(item, types.CodeType)))


def _parts(value: Any) -> Any:
    """What decides how an object behaves."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType | type) and is_library(value.__module__):
        return value.__qualname__, getattr(value, "__wrapped__", None)
    if isinstance(value, types.FunctionType):
        names, scopes = sorted(_names(value.__code__)), [value.__globals__]
        for scope in scopes:  # Which grows by the user's modules, for `helpers.GAIN`.
            modules = [scope[name] for name in names if isinstance(scope.get(name), types.ModuleType)]
            scopes += [vars(item) for item in modules if not is_library(item.__name__) and vars(item) not in scopes]
        used = [scope.get(name) for scope in scopes for name in names]
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, type):
        return value.__bases__, {name: item for name, item in vars(value).items() if not _BOOKKEEPING.fullmatch(name)}
    if isinstance(value, Declared):
        return type(value), stored_fields(value)
    if wrapped := [getattr(value, name) for name in _WRAPPED if hasattr(type(value), name)]:
        return wrapped
    try:
        return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(2)]
    except Exception:
        return _Opaque(type(value).__qualname__)


def _described(value: Any, walk: _Walk) -> Any:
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
    if type(value) in (list, tuple):
        return [_described(item, walk) for item in value]
    if id(value) in walk.seen:
        return list(walk.seen).index(id(value))
    walk.seen[id(value)] = value
    return _described(list(value.items()) if type(value) is dict else _parts(value), walk)
