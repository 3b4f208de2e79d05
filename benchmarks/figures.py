"""Measures the figures of docs/figures.md, keeps what is finished, and writes that page's tables.

    python benchmarks/figures.py                  # all that is missing or stale
    python benchmarks/figures.py 'bench2drive_*'  # only some
    python benchmarks/figures.py --write          # only the page, from figures.json

A figure is stale once the simulator, the criteria or a file that decides it has changed. The page then leaves it out.
"""

import argparse
import fnmatch
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from llvmlite.binding import get_host_cpu_name
from measurements import HEADERS, MEASUREMENTS
from workbench import ROOT, CommandError, Measurement, Row, Workbench

from coach_ext.core.machine import core_count

STORE = ROOT / "benchmarks" / "figures.json"
PAGE = ROOT / "docs" / "figures.md"
#: A table of the page stands between a comment with its name and a closing one.
_TABLE = re.compile(r"(?P<opening><!-- table: (?P<name>\w+) -->\n).*?(?P<closing><!-- end -->)", re.DOTALL)
_PROCESSOR_NAMES = {"znver3": "Zen 3", "znver4": "Zen 4", "znver5": "Zen 5"}


class Stored(TypedDict):
    """What figures.json keeps of a finished measurement."""

    digest: str
    processor: str
    commit: str
    rows: list[Row]


def read_store(path: Path) -> dict[str, Stored]:
    """Return by name those of a file's measurements that are not stale, in the order of MEASUREMENTS."""
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    fresh = {}
    for name, measurement in MEASUREMENTS.items():
        if name in stored and stored[name]["digest"] == measurement.digest():
            fresh[name] = stored[name]
    return fresh


def _processor() -> str:
    name = get_host_cpu_name()
    cores = core_count()
    return f"{_PROCESSOR_NAMES.get(name, name)}, {cores} {'core' if cores == 1 else 'cores'}"


def _commit() -> str:
    """Return the checkout's commit. It ends in "-dirty" if code has been changed since."""
    git = ["git", "-C", str(ROOT)]
    commit = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    changed = subprocess.check_output([*git, "status", "--porcelain", "--", "*.py", "*.ckpt"], text=True)
    return f"{commit}-dirty" if changed else commit


def measure(measurement: Measurement, output: Path) -> Stored:
    """Run a measurement, or the rest of it. Those that are decided by the same files share a folder in `output`."""
    digest = measurement.digest()
    processor = _processor()
    commit = _commit()
    rows = measurement.take(Workbench(output / digest))
    return Stored(digest=digest, processor=processor, commit=commit, rows=rows)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _table(name: str, store: dict[str, Stored]) -> str:
    lines = []
    for stored in store.values():
        for row in stored["rows"]:
            if row["table"] == name:
                method = [f"`{row['command']}`", row["seeds"], stored["processor"], stored["commit"]]
                lines.append(_line([*row["cells"], *method]))
    if not lines:
        return "These figures have not been measured with the present code.\n"
    header = [*HEADERS[name], "Command", "Seeds", "Processor", "Commit"]
    rule = "|" + "---|" * len(header) + "\n"
    return "".join([_line(header), rule, *lines])


def with_tables(page: str, store: dict[str, Stored]) -> str:
    """Return the text of the page, with each of its tables made anew."""
    return _TABLE.sub(lambda found: found["opening"] + _table(found["name"], store) + found["closing"], page)


def _save(store: dict[str, Stored]) -> None:
    ordered = {name: store[name] for name in MEASUREMENTS if name in store}
    STORE.write_text(json.dumps(ordered, indent=1) + "\n", encoding="utf-8")
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), ordered), encoding="utf-8")


def _matching_names(patterns: list[str], parser: argparse.ArgumentParser) -> list[str]:
    """Return each measurement that a pattern matches, once. A pattern that matches none is an error of the parser."""
    names = []
    for pattern in patterns:
        matches = fnmatch.filter(MEASUREMENTS, pattern)
        if not matches:
            parser.error(f"no measurement is called {pattern}. There are: {', '.join(MEASUREMENTS)}")
        names += matches
    return list(dict.fromkeys(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"], help="measurements, or patterns")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/figures"), help="for runs and logs")
    parser.add_argument("--write", action="store_true", help="measure nothing")
    arguments = parser.parse_args()
    os.environ.setdefault("DATA", str(ROOT.parent / "shared" / "data"))
    _save(read_store(STORE))
    names = [] if arguments.write else _matching_names(arguments.names, parser)
    failures = []
    for name in names:
        if name in read_store(STORE):
            continue
        print(f"Measuring {name}.", flush=True)
        try:
            stored = measure(MEASUREMENTS[name], arguments.output)
        except CommandError as error:
            failures.append(f"{name}: {error}")
            continue
        _save(read_store(STORE) | {name: stored})  # It is read again, since another command may have added to it.
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
