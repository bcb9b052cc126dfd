"""The examples in the README, docs/ and examples/ run and produce their documented output."""

import re
import runpy
import shlex
import sys

import pytest

from policygraph.cli import main
from tests.support.processes import REPOSITORY_ROOT

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((REPOSITORY_ROOT / "examples").glob("*.py"))
# A python or sh block, optionally followed by a text block with its output.
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.M)
# A block that starts with a file name is a module, which later blocks import.
MODULE_HEADER = re.compile(r"# (\w+\.py)\n")
RELATIVE_LINK = re.compile(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)")
# These take minutes at their documented sizes. tests/integration/sweeps runs them at small ones.
SKIPPED_SUBCOMMANDS = ("reproduce", "sweep")

SIGNATURE_BY_SUFFIX = {".png": b"\x89PNG", ".html": b"<!doctype html>"}
# Example: (the files that it writes, a pattern for its standard output).
EXPECTED_EXAMPLE_OUTPUT = {
    "forest_and_heat_map.py": (
        {"segment-forest.png", "inventory-heat-map.png", "inventory-paths.png"},
        r"state +action +visits",
    ),
    "machine.py": ({"machine.png", "swirl.png"}, r"output=4, upkeep=-2\.25"),
    "deep_sea_treasure.py": (
        {"deep-sea-treasure.png", "promises.png", "deep-sea-treasure.html"},
        r"deep-sea-treasure\.html",
    ),
}


def run_policygraph_commands(script):
    for line in script.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "policygraph" and arguments[0] not in SKIPPED_SUBCOMMANDS:
            assert main(arguments) == 0, line


def split_stripped_lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def get_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_doc_examples_match_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code, expected_output in CODE_BLOCK.findall(page.read_text()):
        capsys.readouterr()
        module_header = MODULE_HEADER.match(code)
        if module_header:
            (tmp_path / module_header[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            run_policygraph_commands(code)
        if expected_output:
            output = capsys.readouterr().out
            assert split_stripped_lines(output) == split_stripped_lines(expected_output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in get_heading_anchors(target)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_writes_expected_output(example, tmp_path, monkeypatch, capsys):
    expected_file_names, output_pattern = EXPECTED_EXAMPLE_OUTPUT[example.name]
    monkeypatch.setattr(sys, "argv", [example.name, str(tmp_path)])
    runpy.run_path(str(example), run_name="__main__")
    assert re.search(output_pattern, capsys.readouterr().out)
    assert {path.name for path in tmp_path.iterdir()} == expected_file_names
    for path in tmp_path.iterdir():
        assert path.read_bytes().lower().startswith(SIGNATURE_BY_SUFFIX[path.suffix].lower())
