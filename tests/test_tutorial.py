import re

import pytest
from support import ROOT

from stockloom.progress import log


@pytest.fixture
def tutorial(monkeypatch):
    """The script that runs the page and refreshes its outputs."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import tutorial

    return tutorial


def test_every_step_runs_as_written(tutorial, tmp_path, monkeypatch, small_presets):
    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "propagate", "level"):  # the command line sets these for the whole process
        monkeypatch.setattr(log, name, getattr(log, name))

    page = tutorial.with_fresh_outputs(tutorial.PAGE.read_text("utf-8"))

    assert "10 orders for 2024-01-02" in page
    assert all((tmp_path / name / "report.html").exists() for name in tutorial.PICTURES)
    assert all((tmp_path / name).exists() for name in re.findall(r"`([\w/-]+\.(?:csv|html))`", page))


def test_no_block_is_passed_over_and_no_output_is_empty(tutorial):
    page = tutorial.PAGE.read_text("utf-8")
    assert "```" not in tutorial.STEP.sub("", page)
    assert all(step["output"] != "" for step in tutorial.STEP.finditer(page))
