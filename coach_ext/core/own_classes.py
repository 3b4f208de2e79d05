"""Imports the user's module that a stored file names, once its source is seen to define a part that fits."""

import ast
import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from coach_ext.core import console, trust
from coach_ext.core.errors import InputError
from coach_ext.core.stored import is_plain_name


class StoredIn(NamedTuple):
    """The file that names a class, and the folders that came with it, from which no code may run."""

    file: Path
    foreign_folders: Sequence[Path] = ()

    def came_with(self, path: str) -> bool:
        places = (Path(os.path.normpath(Path(path).absolute())), Path(path).resolve())
        return any(place.is_relative_to(folder) for place in places for folder in self.foreign_folders)


def import_own(name: str, kinds: tuple[type, ...], source: StoredIn) -> None:
    """Import the module of "module:Class" if that class is one of `kinds`. Otherwise raise, with nothing run."""
    module, _, own = name.partition(":")
    subject = f"{source.file} uses {name}, which is not part of coach-ext"
    with _search_path(source):
        specs = _find(module)
        files = [spec.origin for spec in specs if spec.origin]
        if not specs or any(map(source.came_with, files)):
            raise InputError(
                f"{subject} and cannot be imported. Put {module}.py in the present folder, or its folder on PYTHONPATH."
                + "".join(f" No code is run from inside {folder}." for folder in source.foreign_folders[:1])
            )
        if own not in _classes(specs[-1]) or not _descends(module, own, kinds, set()):
            raise InputError(
                f"{subject}. {specs[-1].origin or module} does not define {own} as a kind of "
                f"{' or '.join(kind.__name__ for kind in kinds)}, so it is not run. Use the file that does."
            )
        for spec in specs:
            if spec.origin and spec.name not in sys.modules and not _may_run(spec.origin, specs[0]):
                raise InputError(
                    f"{subject}, and would run {spec.origin}, which you have not trained with. Read that file. If you "
                    f"trust it, add {trust.FLAG}, or in Python import it first."
                )
        for spec in specs:
            if spec.origin and spec.name not in sys.modules:
                console.note(f"Running {spec.origin}, for the {own} that {source.file} uses.")
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"{subject}, and {files[-1]} fails ({error!r}). Mend that file.") from None


def _may_run(file: str, package: ModuleSpec) -> bool:
    """Installing a module, or putting its folder on PYTHONPATH, shows trust. Unpacking it into this folder does not."""
    places = package.submodule_search_locations or [package.origin or ""]
    here = Path.cwd().resolve()
    listed = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    is_found_here = any(Path(place).parent.resolve() == here for place in places)
    return not is_found_here or here in listed or trust.is_trusted_file(Path(file))


@contextlib.contextmanager
def _search_path(source: StoredIn) -> Iterator[None]:
    """With the present folder, and without the foreign ones, which the module's own imports must not reach either."""
    before, libraries = sys.path, (sys.prefix, sys.base_prefix)
    kept = [
        entry
        for entry in (*before, str(Path.cwd()))
        if not source.came_with(entry) or (entry in before and entry.startswith(libraries))
    ]
    sys.path = list(kept)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        before += [entry for entry in sys.path if entry not in kept]  # The module's additions.
        sys.path = before


def _find(module: str) -> list[ModuleSpec]:
    """The module's packages and then itself, or nothing. Asking Python for a dotted name would run the packages."""
    first, *others = parts = module.split(".")
    if "__" in module or not all(map(is_plain_name, parts)):
        return []
    try:
        specs = [importlib.util.find_spec(first)]
    except (ImportError, ValueError):
        return []
    for part in others:
        if not (parent := specs[-1]):
            return []
        specs.append(found := PathFinder.find_spec(part, list(parent.submodule_search_locations or ())))
        if found:
            found.name = f"{parent.name}.{part}"
    return [spec for spec in specs if spec] if all(specs) else []


def _statements(spec: ModuleSpec) -> Iterator[ast.AST]:
    """Those of a module's top level, also under `if` and `try`."""
    waiting: list[ast.AST] = []
    if spec.origin and spec.origin.endswith(".py"):
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            waiting = [ast.parse(Path(spec.origin).read_bytes())]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            waiting += ast.iter_child_nodes(node)


def _classes(spec: ModuleSpec) -> set[str]:
    return {node.name for node in _statements(spec) if isinstance(node, ast.ClassDef)}


def _descends(module: str, name: str, kinds: tuple[type, ...], seen: set[tuple[str, str]]) -> bool:
    """Whether a name, perhaps dotted, stands in a module for a subclass of one of `kinds`. Nothing is run to tell."""
    if (module, name) in seen or len(seen) > 1000:
        return False
    seen.add((module, name))
    first, dot, rest = name.partition(".")
    if dot and _descends(f"{module}.{first}", rest, kinds, seen):
        return True
    if isinstance(value := getattr(sys.modules.get(module), "__dict__", {}).get(name), type):
        return issubclass(value, kinds)
    specs = _find(module)
    return bool(specs) and any(
        _descends(other, meaning + dot + rest if meaning else rest, kinds, seen)
        for other, meaning in _meanings(specs[-1], first)
    )


def _meanings(spec: ModuleSpec, name: str) -> Iterator[tuple[str, str]]:
    """What a name is bound to or derived from: a module, and a name in it, which is empty for the module itself."""
    for node in _statements(spec):
        if isinstance(node, ast.ClassDef) and node.name == name:
            yield from ((spec.name, ast.unparse(base)) for base in node.bases)
        elif isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets):
            if isinstance(node.value, ast.Name | ast.Attribute):
                yield spec.name, ast.unparse(node.value)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if name == (alias.asname or alias.name.partition(".")[0]):
                    yield alias.name if alias.asname else name, ""
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                other = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
                for alias in node.names:
                    if alias.name == "*" or name == (alias.asname or alias.name):
                        yield other, name if alias.name == "*" else alias.name
