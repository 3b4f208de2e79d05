"""The presets that ship with the package."""

import ast
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped_presets() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    folder = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.with_name("presets")
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def summary_line(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
