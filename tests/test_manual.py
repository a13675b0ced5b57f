"""The manual's examples run, its links lead somewhere, and the README's output is real."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT

from riskfit.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "__main__"})
    for line in "".join(blocks(page, "sh")).splitlines():
        if command := re.search(r"(?:^|bin/)riskfit (.*)", line):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(command[1]))
    printed = capsys.readouterr().out
    assert all(shown in printed for shown in blocks(page, "text"))
    for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
