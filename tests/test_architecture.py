import ast
import dataclasses
import pickle
import tomllib

import numpy as np
import polars as pl
from conftest import ROOT, SAMPLES, analyze, render_report

SOURCE = ROOT / "src" / "prederr"
# A layer may import those after it. Other modules are shared, and import only each other.
LAYERS = [
    "__main__",
    "__init__",
    "cli",
    "api",
    "writers",
    "report",
    "pipeline",
    "evaluation",
    "stats",
    "dataset",
    "parsing",
    "readers",
]
DATA_LAYERS = LAYERS[LAYERS.index("pipeline") :]


def get_layer_index(name):
    name = {"charts": "report", "validation": "dataset"}.get(name, name)
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    violations = [
        (path.name, name)
        for path in SOURCE.rglob("*.py")
        for name in list_imports(path)
        if name.startswith("prederr.")
        and get_layer_index(name.split(".")[1])
        < get_layer_index(path.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert violations == []


def test_only_the_commands_print_or_exit():
    forbidden = {"print", "sys.exit", "sys.stdout", "sys.stderr"}
    violations = [
        (path.name, node.lineno)
        for path in SOURCE.rglob("*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in forbidden
    ]
    assert violations == []


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = {
        ".".join(path.parent.relative_to(SOURCE.parent).parts) for path in SOURCE.rglob("*.py")
    }
    assert set(listed) == packages | {"prederr.templates"}


def test_reports_do_not_import_the_data_layers():
    violations = [
        (path.name, name)
        for package in ("report", "charts")
        for path in (SOURCE / package).rglob("*.py")
        for name in list_imports(path)
        if name.startswith("prederr.") and name.split(".")[1] in DATA_LAYERS
    ]
    assert violations == []


def list_reachable_types(value):
    """The type of everything that attributes and containers lead to."""
    yield type(value)
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, dict | frozendict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from list_reachable_types(item)


def build_full_result():
    options = {"time": "time", "by": "site", "within": "20%", "metric": "loa", "confidence": 95}
    analyze(SAMPLES / "study.csv", predicted="base", output="old.json", **options)
    models = {"predicted": ["base", "covariate"], "require": "record.mae <= baseline"}
    return analyze(SAMPLES / "study.csv", baseline="old.json", **models, **options)


def test_result_contains_only_plain_data():
    plain = (
        str,
        int,
        float,
        type(None),
        list,
        tuple,
        dict,
        frozendict,
        np.ndarray,
        pl.DataFrame,
        pl.Series,
    )
    for value_type in set(list_reachable_types(build_full_result()._deferred.result_with_charts)):
        if dataclasses.is_dataclass(value_type):
            assert value_type.__module__.split(".")[1] not in DATA_LAYERS
        else:
            assert issubclass(value_type, (*plain, np.generic))


def test_a_pickled_result_writes_the_same_report():
    result = build_full_result()
    copy = pickle.loads(pickle.dumps(result))
    assert render_report(copy, "copy.html") == render_report(result, "r.html")
    assert copy.excluded.equals(result.excluded)
