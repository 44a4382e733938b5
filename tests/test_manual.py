"""The manual's examples."""

import re
import shlex

import pytest
import typer

from simulations.cli import app
from simulations.engines.local_grid import LocalGrid
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(block, names := {"__name__": "example"})
        if "server" in names:
            with LocalGrid(names["client"], 3, 2) as grid:
                names["server"](grid, None)
            assert float(capsys.readouterr().out.split("loss ")[-1]) < 6  # from 20 ln 2
        elif "print(" in block:
            assert capsys.readouterr().out


def test_the_commands_and_their_options_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    examples = [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("fedkanecoc ") and "[" not in line
    ]
    assert len(examples) > 15
    for name, *arguments in examples:
        typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_the_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page, file, anchor)
