"""The package as it is installed, and what importing it loads."""

import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY_ROOT, run_python


def test_wheel_runs_outside_checkout_without_system_programs(tmp_path):
    install_directory = tmp_path / "site"
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", install_directory, REPOSITORY_ROOT], check=True
    )
    script = """
        import importlib, os, pathlib, pkgutil, sys
        import policygraph as pg

        package_directory = pathlib.Path(pg.__file__).parent
        assert package_directory.parent == pathlib.Path(sys.argv[1])
        assert (package_directory / "py.typed").exists()
        for module in pkgutil.walk_packages(pg.__path__, "policygraph."):
            importlib.import_module(module.name)
        learner = pg.NonStationaryLearner(pg.envs.make("policygraph/Whirlpool-v0")).learn(500)
        assert os.listdir() == []
        pg.viz.draw(learner.front(), "front.png")
        pg.viz.explore(learner, "page.html")
    """
    run_python(
        script,
        install_directory,
        directory=working_directory,
        environment_overrides={"PYTHONPATH": str(install_directory), "PATH": ""},
    )
    assert {path.name for path in working_directory.iterdir()} == {"front.png", "page.html"}


@pytest.mark.parametrize("module_name", ["policygraph", "policygraph.viz"])
def test_import_loads_no_heavy_dependency(module_name):
    loaded_modules = run_python(f"import sys, {module_name}; print(*sys.modules)").split()
    heavy_modules = {"torch", "matplotlib", "ladybug", "sqlite3", "pandas", "pygraphviz", "pydot"}
    assert module_name in loaded_modules
    assert heavy_modules & set(loaded_modules) == set()


def test_deep_learner_without_torch_names_extra():
    script = """
        import sys

        sys.modules["torch"] = None
        import policygraph as pg

        try:
            pg.PCN
        except pg.MissingExtraError as error:
            print(error)
    """
    message = run_python(script)
    assert "pip install" in message
    assert "[deep]" in message
