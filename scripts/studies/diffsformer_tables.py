"""The tables of docs/editor-study.md. Each function yields a header and then its rows."""

import numpy as np
from records import load_result

from stockloom.studies.verdict import spell

NAMES = ("mlp", "lstm", "gru", "sfm", "gat", "alstm", "hist", "mtmd", "transformer")
# The paper's Tables 1 and 2, each as original and edited: excess return (then p), best on validation, weighted IC.
PAPER_RETURNS = {
    "csi300": {
        "mlp": (0.2093, 0.2163, 0.123, 0.2278, 0.2345, 0.0326, 0.0332),
        "lstm": (0.2312, 0.2336, 0.868, 0.2498, 0.2587, 0.0295, 0.0339),
        "gru": (0.2161, 0.2413, 0.157, 0.2167, 0.2140, 0.0324, 0.0383),
        "sfm": (0.2189, 0.2200, 0.923, 0.2253, 0.2289, 0.0288, 0.0300),
        "gat": (0.2461, 0.2701, 0.019, 0.2333, 0.3021, 0.0354, 0.0324),
        "alstm": (0.2047, 0.2317, 0.012, 0.2410, 0.2757, 0.0260, 0.0312),
        "hist": (0.2272, 0.2410, 0.249, 0.2420, 0.2243, 0.0249, 0.0317),
        "mtmd": (0.2129, 0.2547, 0.024, 0.1408, 0.1830, 0.0316, 0.0347),
        "transformer": (0.2789, 0.3127, 0.016, 0.2688, 0.3360, 0.0387, 0.0433),
    },
    "csi800": {
        "mlp": (0.1037, 0.1161, 0.102, 0.1292, 0.1243, 0.0052, 0.0063),
        "lstm": (0.1248, 0.1298, 0.758, 0.1165, 0.1408, 0.0075, 0.0024),
        "gru": (0.0758, 0.1295, 0.0003, 0.0828, 0.1265, 0.0005, 0.0128),
        "sfm": (0.0906, 0.1250, 0.004, 0.0980, 0.1415, 0.0028, 0.0026),
        "gat": (0.1814, 0.2013, 0.007, 0.0849, 0.0862, 0.0083, 0.0047),
        "alstm": (0.1030, 0.1518, 0.0005, 0.0880, 0.2257, 0.0025, 0.0094),
        "transformer": (0.1751, 0.1903, 0.280, 0.1583, 0.2923, 0.0066, 0.0159),
    },
}
# Its Tables 8 and 9, each as original and edited: IC, RankIC.
PAPER_CORRELATIONS = {
    "csi300": {
        "mlp": (0.0508, 0.0537, 0.0499, 0.0509),
        "lstm": (0.0516, 0.0429, 0.0519, 0.0455),
        "gru": (0.0536, 0.0511, 0.0552, 0.0516),
        "sfm": (0.0505, 0.0510, 0.0507, 0.0526),
        "gat": (0.0558, 0.0532, 0.0540, 0.0551),
        "alstm": (0.0502, 0.0450, 0.0510, 0.0439),
        "hist": (0.0547, 0.0518, 0.0545, 0.0535),
        "mtmd": (0.0495, 0.0476, 0.0488, 0.0466),
        "transformer": (0.0598, 0.0603, 0.0638, 0.0672),
    },
    "csi800": {
        "mlp": (0.0386, 0.0399, 0.0450, 0.0467),
        "lstm": (0.0377, 0.0412, 0.0500, 0.0494),
        "gru": (0.0380, 0.0376, 0.0493, 0.0511),
        "sfm": (0.0385, 0.0365, 0.0485, 0.0487),
        "gat": (0.0379, 0.0397, 0.0483, 0.0483),
        "alstm": (0.0316, 0.0383, 0.0418, 0.0492),
        "transformer": (0.0423, 0.0426, 0.0573, 0.0556),
    },
}
# Its Tables 3, 4, 5 and 7, on the Transformer: excess return, and Wasserstein distance where it gives one.
PAPER_ABLATIONS = {
    "target": "27.9%",
    "editor": "31.3%; 0.69",
    "step-200": "28.4%; 0.41",
    "step-300": "31.3%; 0.69",
    "step-400": "29.4%; 1.14",
    "step-500": "27.1%; 1.89",
    "label": "29.7%; 0.73",
    "sector": "30.1%; 0.82",
    "none": "29.2%; 0.90",
    "generated": "15.9%",
    "from-csi300": "28.6%",
    "from-csi800": "27.9%",
    "finetune": "24.3%",
}
PAPER_CSI800_ABLATIONS = {"target": "17.5%", "editor": "19.0%", "from-csi800": "17.9%", "finetune": "16.4%"}
STUDIES = {
    "csi300": "CSI300",
    "scarce": "CSI300, scarce",
    "csi800": "CSI800",
    "csi300-paper-label": "CSI300, the paper's label",
    "csi800-paper-label": "CSI800, the paper's label",
}


def cells(table):
    return {(row["backbone"], row["arm"]): row for row in load_result(table)["rows"]}


def pairs(table):
    rows = cells(table)
    return [(name, rows[name, "target"], rows[name, "editor"]) for name in NAMES]


def arrow(values, style=".4f"):
    return " → ".join(format(value, style) for value in values) if values else ""


def both(control, edited, key, style=".4f"):
    return arrow((control[key], edited[key]), style)


def editing_gains(*tables):
    measures = "Gain in excess return, after costs", "Before costs, over the index"
    yield "Study", "RankIC", "Gain [95% interval]", "Backbones ahead", *measures
    for table in tables or STUDIES:
        found, gains = pairs(table), load_result(table)["over_target"]["editor"]
        means = [np.mean([pair[side]["rank_ic"] for pair in found]) for side in (1, 2)]
        ahead = sum(edited["rank_ic"] > control["rank_ic"] for _, control, edited in found)
        returns = (spell(gains[key], "+.1%") for key in ("excess", "paper_excess"))
        yield STUDIES[table], arrow(means), spell(gains["rank_ic"]), f"{ahead} of {len(found)}", *returns


def correlations(table):
    paper = PAPER_CORRELATIONS.get(table.removesuffix("-paper-label"))
    yield "Backbone", "RankIC", "Gain [95% interval]", "IC", *(("Paper: RankIC", "Paper: IC") if paper else ())
    for name, control, edited in pairs(table):
        theirs = (arrow(paper.get(name, ())[2:]), arrow(paper.get(name, ())[:2])) if paper else ()
        yield (
            name,
            both(control, edited, "rank_ic"),
            spell(edited["rank_ic_gain"]),
            both(control, edited, "ic"),
            *theirs,
        )


def returns(table):
    shared = ("Excess, %", "p over seeds", "Best on validation, %", "Weighted IC")
    yield (
        "Backbone",
        *shared[:2],
        "p",
        *shared[2:],
        *(f"Paper: {title}" for title in ("excess", "p", "best", "weighted IC")),
    )
    for name, control, edited in pairs(table):
        paper = PAPER_RETURNS[table.removesuffix("-paper-label")].get(name)
        excess = (
            f"{100 * row['paper_excess']:.1f} ± {100 * row['paper_excess_spread']:.1f}" for row in (control, edited)
        )
        best = arrow([100 * row["best_on_validation"] for row in (control, edited)], ".1f")
        theirs = ("",) * 4
        if paper:
            percent = [100 * value for value in paper]
            theirs = arrow(percent[:2], ".1f"), f"{paper[2]:g}", arrow(percent[3:5], ".1f"), arrow(paper[5:], ".3f")
        chances = (
            "<0.001" if edited[key] < 1e-3 else f"{edited[key]:.3f}" for key in ("p_value_over_seeds", "p_value")
        )
        yield name, " → ".join(excess), *chances, best, both(control, edited, "weighted_ic", ".3f"), *theirs


def arms(table):
    result = load_result(table)
    paper = {"csi800-sources": PAPER_CSI800_ABLATIONS, "paper-preset": {}}.get(table, PAPER_ABLATIONS)
    yield "Arm", "RankIC", "Gain [95% interval]", "Excess", "IR", "Wasserstein / KL / JS", "Imprint", "Paper"
    for row in result["rows"]:
        name, windows = row["arm"], ("", "")
        if made := result["windows"].get("real" if name == "target" else name):
            windows = f"{made['wasserstein']:.2f} / {made['kl']:.3f} / {made['js']:.3f}", f"{made['imprint']:.2f}"
        gain = "" if name == "target" else spell(result["over_target"][name]["rank_ic"])
        own = f"{row['rank_ic']:.4f}", gain, f"{row['paper_excess']:.1%}", f"{row['information_ratio']:.2f}"
        yield result["arms"][name], *own, *windows, paper.get(name, "")


def period_title(period):
    return {"a": "2016-2017 (A)", "b": "2018-2019 (B)", "paper": "2020-04 to 2022-09", "pooled": "all three"}[period]


def run_title(run):
    """The target and the test period of a run of `taught_editor.py`."""
    target, _, rest = run.partition("-")
    if target == "us":
        editor = {"new": "a new editor", "tuned": "the shipped editor, fine-tuned", "shipped": "the shipped editor"}
        return f"S&P 500, two years; {editor[rest]}", "2016-01 to 2017-10"
    return "CSI300, two years" if target == "scarce" else target.upper(), period_title(rest)


def taught(*runs):
    yield "Target", "Tested on", "RankIC without → with edits", "Gain [95% interval]", "Gain over pseudo-labels"
    rows = load_result("taught")["rows"]
    for row in sorted(rows, key=lambda row: row["run"].partition("-")[0]):
        if not runs or row["run"] in runs:
            gains = row["gains"]
            over_pseudo = spell(gains["pseudo"]) if "pseudo" in gains else ""
            both_arms = arrow([row["rank_ic"]["target"], row["rank_ic"]["editor"]])
            yield *run_title(row["run"]), both_arms, spell(gains["target"]), over_pseudo


def best(*cases):
    """All rows, or with "headline" those of CSI300 in the paper's period."""
    yield "Stocks", "Tested on", "Model", "IC", "RankIC [95%]", "Neutralised", "Over Alpha158 [95%]", "Optimiser's IR"
    models = {"ridge": "ridge", "alpha158": "default, Alpha158", "wide": "default, with `wide`"}
    for row in load_result("best")["rows"]:
        stocks = row["universe"].upper() + " with delisted" * row["delisted"]
        if not cases or (stocks, row["period"]) == ("CSI300", "paper"):
            correlations = f"{row['ic']['mean']:.4f}", spell(row["rank_ic"]), f"{row['neutral']['mean']:.4f}"
            gain = "" if row["model"] == "alpha158" or "gain" not in row else spell(row["gain"])
            ratio = f"{row['portfolio']['information_ratio']:.2f}" if row["portfolio"] else ""
            yield stocks, period_title(row["period"]), models[row["model"]], *correlations, gain, ratio


def trials(part):
    yield "Trial", "CSI300, A", "CSI300, B", "Mean", "Neutralised", "CSI800"
    for row in load_result("trials")[part]:
        figures = row["a"], row["b"], (row["a"] + row["b"]) / 2, row["neutral"], row["csi800"]
        yield row["trial"], *(f"{value:.3f}" for value in figures)
