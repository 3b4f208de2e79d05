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

#: The search for a class's bases gives up after so many names.
_MOST_NAMES_FOLLOWED = 1000


class StoredIn(NamedTuple):
    """The file that names a class, and the folders that came with it, from which no code may run."""

    file: Path
    foreign_folders: Sequence[Path] = ()

    def came_with(self, path: str) -> bool:
        """Say whether a path lies in one of the foreign folders, either as it is written or with its links followed."""
        as_written = Path(os.path.normpath(Path(path).absolute()))
        resolved = Path(path).resolve()
        return any(
            as_written.is_relative_to(folder) or resolved.is_relative_to(folder) for folder in self.foreign_folders
        )


def import_own(name: str, kinds: tuple[type, ...], source: StoredIn) -> None:
    """Import the module of "module:Class" if that class is one of `kinds`. Otherwise raise, with nothing run."""
    module, _, class_name = name.partition(":")
    subject = f"{source.file} uses {name}, which is not part of coach-ext"
    with _search_path(source):
        specs = _find_specs(module)
        files = [spec.origin for spec in specs if spec.origin]
        if not specs or any(source.came_with(file) for file in files):
            remedy = f"Put {module}.py in the present folder, or its folder on PYTHONPATH."
            if source.foreign_folders:
                remedy += f" No code is run from inside {source.foreign_folders[0]}."
            raise InputError(f"{subject} and cannot be imported. {remedy}")

        module_spec = specs[-1]
        if class_name not in _class_names(module_spec) or not _descends(module, class_name, kinds, seen=set()):
            kind_names = " or ".join(kind.__name__ for kind in kinds)
            raise InputError(
                f"{subject}. {module_spec.origin or module} does not define {class_name} as a kind of {kind_names}, "
                "so it is not run. Use the file that does."
            )

        files_to_run = [spec.origin for spec in specs if spec.origin and spec.name not in sys.modules]
        for file in files_to_run:
            if not _may_run(file, package=specs[0]):
                raise InputError(
                    f"{subject}, and would run {file}, which you have not trained with. Read that file. If you "
                    f"trust it, add {trust.FLAG}, or in Python import it first."
                )
        for file in files_to_run:
            console.note(f"Running {file}, for the {class_name} that {source.file} uses.")
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"{subject}, and {files[-1]} fails ({error!r}). Mend that file.") from None


def _may_run(file: str, package: ModuleSpec) -> bool:
    """Say whether the user trusts a file of a top-level package or module.

    Installing it, or putting its folder on PYTHONPATH, shows trust. Unpacking it into the present folder does not.
    """
    here = Path.cwd().resolve()
    package_places = package.submodule_search_locations or [package.origin or ""]
    is_found_here = any(Path(place).parent.resolve() == here for place in package_places)
    python_path = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return not is_found_here or here in python_path or trust.is_trusted_file(Path(file))


@contextlib.contextmanager
def _search_path(source: StoredIn) -> Iterator[None]:
    """Meanwhile, look for modules in the present folder too, but not in the foreign ones.

    The imports of the user's module must not reach the foreign folders either.
    """
    original = sys.path
    allowed = []
    for entry in (*original, str(Path.cwd())):
        if not source.came_with(entry) or (entry in original and _is_pythons_own(entry)):
            allowed.append(entry)
    sys.path = list(allowed)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added_by_module = [entry for entry in sys.path if entry not in allowed]
        original.extend(added_by_module)
        sys.path = original


def _is_pythons_own(folder: str) -> bool:
    """Say whether a folder belongs to the running Python or to its virtual environment."""
    return folder.startswith((sys.prefix, sys.base_prefix))


def _find_specs(module: str) -> list[ModuleSpec]:
    """Return the specs of a module's packages and then its own, or an empty list if it cannot be found.

    Each part of a dotted name is looked up in turn, since asking Python for the whole would run the packages.
    """
    parts = module.split(".")
    if "__" in module or not all(is_plain_name(part) for part in parts):
        return []
    try:
        top_level = importlib.util.find_spec(parts[0])
    except (ImportError, ValueError):
        return []
    if not top_level:
        return []
    specs = [top_level]
    for part in parts[1:]:
        parent = specs[-1]
        child = PathFinder.find_spec(part, list(parent.submodule_search_locations or ()))
        if not child:
            return []
        child.name = f"{parent.name}.{part}"
        specs.append(child)
    return specs


def _statements(spec: ModuleSpec) -> Iterator[ast.AST]:
    """Yield the statements of a module's top level, also under `if` and `try`. An unreadable module has none."""
    waiting: list[ast.AST] = []
    if spec.origin and spec.origin.endswith(".py"):
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            waiting = [ast.parse(Path(spec.origin).read_bytes())]
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            waiting += ast.iter_child_nodes(node)


def _class_names(spec: ModuleSpec) -> set[str]:
    return {node.name for node in _statements(spec) if isinstance(node, ast.ClassDef)}


def _descends(module: str, name: str, kinds: tuple[type, ...], seen: set[tuple[str, str]]) -> bool:
    """Say whether a name, perhaps dotted, stands in a module for a subclass of one of `kinds`. Nothing is run to tell.

    The name is followed through the sources, by bases, assignments and imports, up to a class that is already loaded.
    `seen` gathers the (module, name) pairs that have been tried.
    """
    if (module, name) in seen or len(seen) > _MOST_NAMES_FOLLOWED:
        return False
    seen.add((module, name))
    first, dot, rest = name.partition(".")
    if dot and _descends(f"{module}.{first}", rest, kinds, seen):  # The first part may be a submodule.
        return True
    loaded_names = getattr(sys.modules.get(module), "__dict__", {})
    value = loaded_names.get(name)
    if isinstance(value, type):
        return issubclass(value, kinds)
    specs = _find_specs(module)
    if not specs:
        return False
    for meaning in _meanings(specs[-1], first):
        name_there = meaning.name + dot + rest if meaning.name else rest
        if _descends(meaning.module, name_there, kinds, seen):
            return True
    return False


class _Meaning(NamedTuple):
    """What a name is bound to or derived from."""

    module: str
    #: A name in that module, perhaps dotted. It is empty for the module itself.
    name: str


def _meanings(spec: ModuleSpec, name: str) -> Iterator[_Meaning]:
    """Yield all that a name is bound to, or derived from, in a module's source."""
    for node in _statements(spec):
        if isinstance(node, ast.ClassDef) and node.name == name:
            for base in node.bases:
                yield _Meaning(spec.name, ast.unparse(base))
        elif isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets):
            if isinstance(node.value, ast.Name | ast.Attribute):
                yield _Meaning(spec.name, ast.unparse(node.value))
        elif isinstance(node, ast.Import):
            yield from _meanings_by_import(node, name)
        elif isinstance(node, ast.ImportFrom):
            yield from _meanings_by_import_from(node, name, spec.parent)


def _meanings_by_import(node: ast.Import, name: str) -> Iterator[_Meaning]:
    """Yield the module that `import a.b as name` or `import name.b` binds a name to."""
    for alias in node.names:
        if alias.asname:
            if alias.asname == name:
                yield _Meaning(alias.name, "")
        elif alias.name.partition(".")[0] == name:
            yield _Meaning(name, "")


def _meanings_by_import_from(node: ast.ImportFrom, name: str, package: str | None) -> Iterator[_Meaning]:
    """Yield what `from module import ...` may bind a name to. A relative import starts from `package`."""
    try:
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return
    for alias in node.names:
        if alias.name == "*":
            yield _Meaning(module, name)
        elif (alias.asname or alias.name) == name:
            yield _Meaning(module, alias.name)
