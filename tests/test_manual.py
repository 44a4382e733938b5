"""The manual's examples."""

import re
import shlex

import pytest
import typer

from simulations.cli import app
from simulations.engines.local_grid import LocalGrid
from simulations.flags import with_bare_flags_true
from tests.helpers import ROOT, call, command

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WALKTHROUGHS = ("tutorial.md", "models.md", "extending.md", "strategies.md")
SHORT = ["--dataset", "digits", "--rounds", "2", "--feature-count", "40", "--device", "cpu"]


def blocks(page, language=r"\w+"):
    return re.findall(rf"```({language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(block):
    lines = (line for line in block.splitlines() if line.startswith("fedkanecoc "))
    return [shlex.split(line, comments=True)[1:] for line in lines if "[" not in line]


def run_command(name, *arguments, cwd):
    if name == "sweep":
        done = command(name, *arguments, *SHORT, "--seeds", 2, cwd=cwd)
        assert done.returncode == 0, done.stderr
    else:
        assert call(name, *arguments, *(SHORT if name == "run" else ()))


def run_python(block, capsys):
    capsys.readouterr()
    exec(block, names := {"__name__": "example"})
    if "server" in names:
        with LocalGrid(names["client"], 3, 2) as grid:
            names["server"](grid, None)
        assert float(capsys.readouterr().out.split("loss ")[-1]) < 6  # from 20 ln 2
    else:
        printed = capsys.readouterr().out
        assert re.search(r"\d", printed)
        assert not re.search(r"\b(nan|inf|None)\b", printed)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python") or p.name in WALKTHROUGHS],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    """A block that begins with a file's name is saved. The commands run on a small data set."""
    monkeypatch.chdir(tmp_path)
    for language, block in blocks(page):
        if file := re.match(r"# (\w+\.(py|toml))\n", block):
            (tmp_path / file[1]).write_text(block)
        elif language == "python":
            run_python(block, capsys)
        elif page.name in WALKTHROUGHS:
            for arguments in commands(block):
                run_command(*arguments, cwd=tmp_path)


def test_the_examples_of_own_parts_are_short():
    pages = [page for page in PAGES if page.name in WALKTHROUGHS]
    assert max(block.count("\n") for page in pages for _, block in blocks(page, "python")) <= 30


def test_the_commands_and_their_options_exist():
    examples = [
        line for page in PAGES for _, block in blocks(page, "sh") for line in commands(block)
    ]
    assert len(examples) > 15
    for name, *arguments in map(with_bare_flags_true, examples):
        parsed = typer.main.get_command(app).commands[name].make_context(name, list(arguments))
        unknown = [word for word in parsed.params.get("arguments") or () if word.startswith("--")]
        assert not unknown or any(".py:" in word for word in arguments)


def test_the_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page, file, anchor)
