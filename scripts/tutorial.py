"""Run docs/tutorial.md from top to bottom, and write what it prints and draws back into the page.

    python scripts/tutorial.py

A `text` block that follows a block of code is that code's output. The pictures are screenshots of the reports, so
Chromium or Chrome must be on the PATH.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from stockloom.cli import main as command_line

PAGE = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"
STEP = re.compile(
    r"```(?P<language>sh|python)\n(?P<code>[^`]*)```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))```\n)?"
)
OUTPUT_COLUMNS = 110
PICTURE_WIDTH = 1100
PICTURES = {  # a report's folder, and the first and last of its sections to show; 0 is the verdict
    "backtest": (0, 2),
    "risk": (0, 2),
    "tested": (4, 4),
}
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def run_command(line: str) -> None:
    """Run a `stockloom` command in this process, which saves importing torch again for each."""
    program, *arguments = shlex.split(line, comments=True)
    if program != "stockloom":
        raise ValueError(f"A `sh` block of the tutorial may hold only stockloom's commands, not {line!r}.")
    own_arguments = sys.argv
    sys.argv = [program, *arguments]
    try:
        command_line()
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError(f"{line}\n{ending.code}") from None
    finally:
        sys.argv = own_arguments


def run_step(language: str, code: str, names: dict[str, Any]) -> str:
    """Run one block and return all that it printed. Python blocks share `names`, as in one interpreter."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_command(line)
    return printed.getvalue()


def fitted(output: str) -> str:
    """Wrap sentences as a terminal of the page's width would. Rows of tables stay whole."""
    unwrapped = re.sub(r"^(\S.*\S )\n(?=\S)", r"\1", output, flags=re.MULTILINE)
    lines = []
    for line in unwrapped.splitlines():
        is_row = line.startswith(" ") or "  " in line
        lines.append(line.rstrip() if is_row else textwrap.fill(line, OUTPUT_COLUMNS, break_on_hyphens=False))
    return "\n".join(lines).strip("\n") + "\n"


def with_fresh_outputs(page: str) -> str:
    """Run every block of `page` in the current folder, and return the page with what they printed."""
    names: dict[str, Any] = {}

    def refreshed(step: re.Match[str]) -> str:
        print(step["code"], flush=True)
        output = run_step(step["language"], step["code"], names)
        if step["output"] is None:
            return step[0]
        return page[step.start() : step.start("output")] + fitted(output) + "```\n"

    return STEP.sub(refreshed, page)


def excerpt(report: str, first: int, last: int) -> str:
    """A report's HTML with only these sections."""
    head, body = report.split("<body>")
    sections = re.split("(?=<h2>)", body)
    return "".join([head, "<body>", *sections[first : last + 1]])


def photograph(browser: str, page: Path, picture: Path) -> None:
    """Save a page without the blank space below it, in few enough colours to keep the file small."""
    screenshot = page.with_suffix(".png")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", f"--window-size={PICTURE_WIDTH},2000"]
    subprocess.run([browser, *flags, f"--screenshot={screenshot}", page.as_uri()], check=True, capture_output=True)
    with Image.open(screenshot) as opened:
        image = opened.convert("RGB")
    _, _, _, bottom = ImageOps.invert(image).getbbox()
    image.crop((0, 0, PICTURE_WIDTH, bottom + 20)).quantize(128).save(picture, optimize=True)


def main() -> None:
    browser = next(filter(shutil.which, BROWSERS), None)
    if browser is None:
        sys.exit(f"The pictures need one of {', '.join(BROWSERS)} on the PATH.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        PAGE.write_text(with_fresh_outputs(PAGE.read_text("utf-8")), "utf-8")
        for name, (first, last) in PICTURES.items():
            report = Path(name, "report.html").read_text("utf-8")
            page = Path(folder, f"{name}.html")
            page.write_text(excerpt(report, first, last), "utf-8")
            photograph(browser, page, PAGE.parent / "figures" / f"tutorial-{name}.png")


if __name__ == "__main__":
    main()
