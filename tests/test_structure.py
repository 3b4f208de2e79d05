"""The shape of the package, which docs/architecture.md describes."""

import graphlib
import inspect

import grimp
import pytest

import coach_ext


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("coach_ext", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


@pytest.mark.parametrize("name", [name for name in coach_ext.__all__ if name not in ("__version__", "ops")])
def test_a_public_name_says_what_each_argument_means(name):
    item = getattr(coach_ext, name)
    text = " ".join(
        part.__doc__ or ""
        for part in getattr(item, "__mro__", [item])
        if not (part.__doc__ or "").startswith(f"{part.__name__}(")
    )
    arguments = (
        item.field_names()
        if hasattr(item, "field_names")
        else inspect.signature(item).parameters
        if inspect.isfunction(item)
        else ()
    )
    assert item.__doc__ and not item.__doc__.startswith(f"{name}(")
    assert [argument for argument in arguments if f"{argument}:" not in text and f"`{argument}`" not in text] == []
