import re
import shlex
import sys

import pytest
from huggingface_hub import DatasetCard, ModelCard
from support import FIXTURES, ROOT, SMALL_FORECASTER, as_options, python

import stockloom as sl
from stockloom.cli import main
from stockloom.hub import SHIPPED
from stockloom.progress import log

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"  # test_tutorial.py runs it
CARDS = sorted(SHIPPED.glob("*/README.md"))


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def examples(tmp_path, monkeypatch, small_presets):
    """A folder with the files that the examples name, and presets small enough for a test."""
    prices = sl.simulate_market(6, 520, signal=0.25).prices
    prices.to_csv(tmp_path / "prices.csv", index=False)
    (tmp_path / "prices").mkdir()
    for symbol, bars in prices.groupby("symbol"):
        bars.drop(columns="symbol").to_csv(tmp_path / "prices" / f"{symbol}.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["stockloom", *map(str, arguments)])
        for name in ("handlers", "propagate", "level"):  # the command line sets these for the whole process
            monkeypatch.setattr(log, name, getattr(log, name))
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return command


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES + CARDS if blocks(page, "python") and page != TUTORIAL],
    ids=lambda page: f"{page.parent.name}-{page.name}",
)
def test_the_python_examples_run(page, examples):
    for example in blocks(page, "python"):
        exec(example, {})


def test_the_readmes_commands_run(examples, run, capsys):
    commands = next(block for block in blocks(PAGES[0], "sh") if "prepare prices/" in block).splitlines()
    for line in commands:
        assert not run(*shlex.split(line, comments=True)[1:]), line
    assert len(list(examples.glob("*/report.html"))) == 4 and "Gain [95% interval]" in capsys.readouterr().out


def test_the_other_commands_run_and_a_failure_is_one_message(examples, run):
    assert not run("prepare", "prices.csv", "--out", "panel")
    assert not run("augment", "panel", "--editor", "editor-cn-2015", "--since", "2016-11-01", "--out", "edits")
    assert not run("assess", "prices.csv", "--forecasts", 10, "--paths", 40, "--max-stocks", 2, "--out", "assessed")
    failure = run("train", "forecaster", "panel", "--universe", "csi300", "--out", "m", *as_options(SMALL_FORECASTER))
    assert failure == "Error: Unknown universe 'csi300'. Choose from: all." and not list(examples.glob("m*"))


def test_shipped_models_need_only_a_file_and_never_replace_their_last_output(examples, run):
    sl.simulate_market(12, 100, since="2020-03-31").prices.to_csv("fresh.csv", index=False)
    for command, written in (
        (("generate", min(examples.glob("prices/*")), "--paths", 50), "paths/report.html"),
        (("rank", "forecaster-cn-2020", "fresh.csv"), "scores.csv"),
    ):
        assert not run(*command)
        first = (examples / written).read_bytes()
        assert "--overwrite" in run(*command) and (examples / written).read_bytes() == first


def test_a_terminal_shows_activity_and_a_pipe_still_gets_the_report(examples):
    sl.simulate_market(6, 520).truth.to_csv("scores.csv", index=False)
    command = ("-m", "stockloom", "backtest", "scores.csv", "prices.csv", "--out", "b")
    done = python(*command, TTY_COMPATIBLE="1", TERM="xterm")
    assert "stockloom backtest" in done.stderr and "Report: b" in done.stdout and "Report:" not in done.stderr


@pytest.mark.parametrize("kind", ["editor", "forecaster", "generator", "panel"])
def test_a_saved_card_has_metadata_and_an_example_that_runs(kind):
    folder = FIXTURES / "format-1" / kind
    assert "stockloom" in (DatasetCard if kind == "panel" else ModelCard).load(folder / "README.md").data.tags
    (example,) = blocks(folder / "README.md", "python")
    exec(example.replace("MODEL", folder.as_posix()), {})


def test_shipped_checkpoints_are_small_and_their_cards_are_the_published_ones():
    sizes = {card.parent.name: sum(path.stat().st_size for path in card.parent.rglob("*")) for card in CARDS}
    assert sizes["generator-daily"] < 3e6 and sum(sizes.values()) < 25e6
    for card in CARDS:
        assert card.read_bytes() == (ROOT / "model_cards" / f"{card.parent.name}.md").read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}-{page.name}")
def test_tables_are_the_recorded_results_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "studies")
    from tables import rewritten

    text = page.read_text("utf-8")
    assert rewritten(text) == text
    assert all((page.parent / target).exists() for target in re.findall(r"\]\(([^)#]+)", text))


def test_the_api_reference_has_every_public_name():
    documented = re.findall(r"^::: \S+\.(\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    assert set(sl.__all__) <= set(documented)
