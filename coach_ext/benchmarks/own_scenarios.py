"""The types of scenario that users define: running their files, and what a stored benchmark keeps of them."""

import re
import runpy
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from coach_ext.benchmarks.drivers.users_code import shown_traceback
from coach_ext.core import console, trust
from coach_ext.core.errors import InputError
from coach_ext.core.paths import PathArgument
from coach_ext.driving.scenarios.catalogue import own_types
from coach_ext.driving.scenarios.scenario import OWN_TYPES, Scenario


def load_scenario_types(file: PathArgument | None) -> None:
    """Run a user's file, so that the types which it defines are known. Raises InputError if it defines none."""
    if file is None:
        return
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file of scenario types at {file}. Check the path.")
    sys.path.insert(0, str(path.parent))
    try:
        names = runpy.run_path(str(path), run_name=f"scenario_types_{path.stem}")
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} raised an exception. Mend it.\n{shown_traceback(error)}") from error
    finally:
        sys.path.remove(str(path.parent))
    if not any(value is own for value in names.values() for own in own_types().values()):
        raise InputError(f"{file} defines no subclass of coach_ext.Scenario that has a method `play`. Add one.")


def files_of(types: Iterable[type[Scenario]]) -> dict[str, str]:
    """Return by its name the file that defines each type, which from now on counts as the user's own."""
    files = {found.__name__: Path(found.play.__code__.co_filename).resolve() for found in types}
    for file in files.values():
        trust.remember_file_as_own(file)
    return {name: str(file) for name, file in files.items()}


def load_stored_types(files: Mapping[str, str]) -> None:
    """Make the types known that a stored benchmark names. Only a file that this user has driven with is run."""
    for name, file in files.items():
        if name in OWN_TYPES:
            continue
        path = Path(file)
        is_there = path.suffix == ".py" and path.is_file() and trust.is_trusted_file(path)
        if not is_there or not re.search(rb"class %b\b" % re.escape(name).encode(), path.read_bytes()):
            raise InputError(
                f"The scenario type {name} is not known here. Give its file to `coach watch --scenario-types`."
            )
        console.note(f"Running {path}, for the scenario type {name}.")
        load_scenario_types(path)
