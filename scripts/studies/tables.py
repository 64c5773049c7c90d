"""Rewrite the tables of the README and docs, between `<!-- table: NAME [ARGUMENT ...] -->` and `<!-- end -->`."""

import re
from pathlib import Path

import diffsformer_tables
from records import load_result

from stockloom.studies.verdict import spell

ROOT = Path(__file__).parents[2]
MARKED = re.compile(r"(<!-- table: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)
MARKETS = {"us": "US", "cn": "China"}
# Table 2 of the paper: ρ on training and on test data.
PAPER_RHO = {
    ("small", "sine"): "1.0 / 1.0",
    ("small", "Fibonacci"): "0.998 / 0.051",
    ("small", "Markov chain"): "0.72 / 0.593",
    ("big", "Markov chain"): "0.053 / 0.026",
    ("small", "integers"): "0.058 / 0.41",
    ("big", "integers"): "-0.044 / 0.029",
    ("small", "rounded"): "0.173 / 0.599",
    ("big", "rounded"): "0.010 / -0.085",
    ("small", "raw"): "0.12 / 0.699",
    ("big", "raw"): "0.236 / 0.136",
    ("RetNet", "raw"): "-0.012 / 0.0",
    ("LSTM", "raw"): "0.677 / 0.724",
    ("RNN", "raw"): "0.233 / -0.341",
}


def likelihood():
    yield "Market", "Gain over", "All days", "Without limit and unchanged days"
    for key, market in MARKETS.items():
        for row in load_result(f"generator-{key}")["likelihood"][1:]:
            yield market, row["model"], spell(row["gain"]), spell(row["gain_on_ordinary_days"])


def coverage():
    yield "Market", "Days", "50% interval", "80% interval", "95% interval"
    for key, market in MARKETS.items():
        result = load_result(f"generator-{key}")
        later = [row for row in result["paths"] if row["model"] == "generator" and row["horizon"] > 1]
        for row in (result["likelihood"][0], *later):
            yield market, row.get("horizon", 1), *(spell(found, ".1%") for found in row["coverage"].values())


def pinball():
    others = ("GARCH-t", "Chronos-Bolt-tiny")
    yield "Market", "Days", "Generator", *(title for name in others for title in (name, "Gain over it"))
    for key, market in MARKETS.items():
        rows = {(row["horizon"], row["model"]): row for row in load_result(f"generator-{key}")["paths"]}
        for days in (1, 5, 20):
            cells = [(f"{rows[days, name]['pinball']:.3f}", spell(rows[days, name]["gain"], "+.3f")) for name in others]
            yield market, days, f"{rows[days, 'generator']['pinball']:.3f}", *cells[0], *cells[1]


def risk_books():
    yield (
        "Market",
        "Days",
        "Book",
        "Periods",
        "Better baseline",
        "Generator's gain [95%]",
        "Breaches at 97.5% (p)",
        "At 99% (p)",
    )
    for key, market in MARKETS.items():
        for row in load_result(f"risk-{key}")["rows"]:
            breaches = (f"{row[level]['breaches']} ({row[level]['kupiec']:.2f})" for level in ("0.975", "0.99"))
            better = "DCC" if "DCC" in row["better"] else "FHS"
            yield market, row["horizon"], row["book"], row["periods"], better, spell(row["gain"], "+.3f"), *breaches


def realism(part):
    yield "", "Figure", "Generated", "Real", "Inside"
    for row in load_result(f"risk-{part}")["rows"]:
        real = [f"{row['real']:.3g}"] if "real" in row else []
        inside = ""
        if "low" in row:
            real.append(f"[{row['low']:.3g}, {row['high']:.3g}]")
            inside = "yes" if row["low"] <= row["generated"] <= row["high"] else "**no**"
        yield (
            row.get("series") or MARKETS[row["market"]],
            row["figure"],
            f"{row['generated']:.3g}",
            " ".join(real),
            inside,
        )


def characters():
    yield "Model", "Data", "Weights", "Steps", "ρ, train / test", "Rising line", "Random walk", "The paper's ρ"
    for row in load_result("characters")["rows"]:
        sizes, own = (f"{row['parameters']:,}", row["steps"]), f"{row['train']:.4f} / {row['test']:.4f}"
        controls = f"{row['line']:.3f}", f"{row['walk']:.3f}"
        yield row["model"], row["data"], *sizes, own, *controls, PAPER_RHO[row["model"], row["data"]]


def speed():
    """One run names its CPU once. Rows of several runs each name theirs."""
    rows = load_result("speed")["rows"]
    is_one_cpu = len({row["cpu"] for row in rows}) == 1
    if is_one_cpu:
        yield f"Stage, on {rows[0]['cpu']}", "Beside", "Input", "Times faster", "stockloom", "The other"
    else:
        yield "Stage", "Beside", "Input", "Times faster", "stockloom", "The other", "CPU"
    stages = [row["stage"] for row in rows]
    for row in sorted(rows, key=lambda row: (stages.index(row["stage"]), row["peer"][:8], row["size"] == "large")):
        ratio = row["peer_seconds"] / row["seconds"]
        costs = (f"{row[side + 'seconds']:,.4g} s, {row[side + 'gb']:.1f} GB" for side in ("", "peer_"))
        cpu = [] if is_one_cpu else [row["cpu"]]
        yield row["stage"], row["peer"], row["input"], f"**{ratio:,.{2 if ratio < 10 else 0}f}**", *costs, *cpu


def speed_headlines():
    """The least ratio over the sizes, beside the fastest peer."""
    yield "Job", "Beside the fastest peer", "Times faster"
    titles = ("Alpha158", "100 formulas", "`prepare`", "GRU epoch", "top30drop30", "Optimised", "IC and quantile")
    rows = [row for row in load_result("speed")["rows"] if row["peer"] != "the same without"]
    for title in titles:
        ratios = [(row["peer_seconds"] / row["seconds"], row) for row in rows if row["stage"].startswith(title)]
        ratio, row = min(ratios, key=lambda pair: pair[0])
        yield row["stage"], row["peer"].partition(" (")[0], f"{ratio:,.{1 if ratio < 10 else 0}f}"


def generator_headlines():
    yield "Market", "Gain over GARCH-t [95%]", "Of that, the transformer's over its base [95%]"
    for key, market in MARKETS.items():
        gains = {
            row["model"]: row.get("gain_on_ordinary_days") for row in load_result(f"generator-{key}")["likelihood"]
        }
        yield market, spell(gains["GARCH-t"]), spell(gains["untrained base"])


def commands():
    rows = {(row["key"], row["size"]): row for row in load_result("commands")["rows"]}
    cpus = " and ".join(sorted({row["cpu"] for row in rows.values()}))
    yield f"Command, on {cpus}", "Usual input", "Usual", "Ten times the stocks", "Growth in time"
    for name in dict.fromkeys(name for name, _ in rows):
        usual, tenfold = rows[name, "usual"], rows[name, "tenfold"]
        costs = (f"{row['seconds']:,.1f} s, {row['gb']:.1f} GB" for row in (usual, tenfold))
        yield f"`{name}`", usual["input"], *costs, f"{tenfold['seconds'] / usual['seconds']:.1f}×"


def edited_gru():
    rows = load_result("edited-gru")["rows"]
    earlier = rows[0]["beside"]
    yield f"Data, on {rows[0]['cpu']}", "Times faster", "Editor + GRU", f"At {earlier}", "RankIC", f"At {earlier}"
    for row in rows:
        sides = row["now"], row["earlier"]
        now, before = (side["editor_seconds"] + side["gru_seconds"] for side in sides)
        times = (f"{side['editor_seconds']:.0f} + {side['gru_seconds']:.0f} s" for side in sides)
        yield row["input"], f"**{before / now:.2f}**", *times, *(f"{side['rank_ic']:.4f}" for side in sides)


def portfolios(*universes):
    """All rows, or those of the paper's period for the given universes."""
    yield "Universe", "Period", "Portfolio", "Excess a year [95%]", "Tracking error", "IR", "Before costs", "Turnover"
    periods = {"a": "2016-2017 (A)", "b": "2018-2019 (B)", "paper": "2020-04 to 2022-09", "us": "2013-2017"}
    rows = load_result("portfolios")["rows"]
    order = [row["universe"] for row in rows]
    for row in sorted(rows, key=lambda row: (order.index(row["universe"]), row["study"])):
        if not universes or (row["study"] == "paper" and row["universe"] in universes):
            risk = f"{row['tracking_error']:.1%}", f"{row['information_ratio']:.2f}"
            trading = f"{row['before_costs']:+.1%}", f"{row['turnover']:.0f}×"
            yield (
                row["universe"],
                periods[row["study"]],
                row["portfolio"],
                spell(row["excess"], "+.1%"),
                *risk,
                *trading,
            )


def jumps():
    yield "Events", "Columns", "Count", "Judged real", "Judged splits", "Undecided"
    for row in load_result("jumps")["rows"]:
        yield row["events"], row["form"], *(f"{row[key]:,}" for key in ("count", "real", "split", "undecided"))


def rewritten(text):
    def table(match):
        name, *arguments = match[2].split()
        header, *rows = (vars(diffsformer_tables) | globals())[name](*arguments)
        lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in (header, ["---"] * len(header), *rows)]
        return match[1] + "".join(lines) + match[3]

    return MARKED.sub(table, text)


if __name__ == "__main__":
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        page.write_text(rewritten(page.read_text("utf-8")), "utf-8")
