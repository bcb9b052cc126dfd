"""Imports between the subpackages run one way, from higher layers to lower ones."""

import ast

import pytest

from tests.support.processes import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "policygraph"
# From the lowest layer. Members of one layer do not import each other.
LAYERS = [
    {"errors"},
    {"utils"},
    {"pareto", "storage"},
    {"mdp", "metrics"},
    {"envs", "logs"},
    {"graphs"},
    {"engine"},
    {"adapters", "learners", "viz"},
    {"database"},
    {"sweeps", "testing", "tracking"},
    {"reproduce"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_BY_NAME = {name: index for index, names in enumerate(LAYERS) for name in names}
# Facade methods, such as `graph.front` and `_repr_svg_`, call upward through a lazy import.
FACADE_TARGETS = {
    "utils": {"viz"},
    "graphs": {"engine", "learners", "viz"},
    "engine": {"viz"},
    "learners": {"viz"},
    "viz": {"learners"},
}


def iterate_package_imports(source):
    """Yield the subpackage that each import statement names, and whether it is lazy."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Use absolute imports."
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for module in modules:
            package, name, *_ = [*module.split("."), "__init__"]
            if package == "policygraph":
                yield name if name in LAYER_BY_NAME else "__init__", bool(node.is_lazy)


def find_violations(importer, source):
    return [
        name
        for name, is_lazy in iterate_package_imports(source)
        if name != importer
        and LAYER_BY_NAME[name] >= LAYER_BY_NAME[importer]
        and not (is_lazy and name in FACADE_TARGETS.get(importer, ()))
    ]


def test_no_module_imports_a_higher_layer():
    violations = []
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        importer = relative_path.parts[0].removesuffix(".py")
        assert importer in LAYER_BY_NAME, f"Add {importer} to LAYERS."
        names = find_violations(importer, path.read_text("utf-8"))
        violations += [f"{relative_path} imports {name}" for name in dict.fromkeys(names)]
    assert violations == []


@pytest.mark.parametrize(
    ("importer", "source", "expected"),
    [
        ("mdp", "from policygraph.utils.keys import make_key", []),
        ("mdp", "def f():\n    import policygraph.engine.front", ["engine"]),
        ("mdp", "lazy from policygraph import viz", ["viz"]),
        ("graphs", "lazy from policygraph import viz", []),
        ("graphs", "from policygraph import viz", ["viz"]),
        ("cli", "import policygraph as pg", ["__init__"]),
    ],
)
def test_violations_are_detected(importer, source, expected):
    assert find_violations(importer, source) == expected
