"""The diagnostic sections of a comparison's report."""

from typing import Any

import numpy as np
import pandas as pd

from stockloom.reports.page import Plot, Section, Table, figure

PALETTE = [
    "#444444",
    "#d9a21b",
    "#1f5fa8",
    "#2a9d6f",
    "#c8442f",
    "#8a5fbf",
    "#5bb5d8",
    "#d277b0",
    "#8c6a4a",
    "#9aa83a",
    "#f07f2e",
]
SECTORS_SHOWN = 9


def arm_colours(results: dict[str, Any]) -> dict[str, str]:
    return {"real": PALETTE[0]} | {arm: PALETTE[index % len(PALETTE)] for index, arm in enumerate(results["arms"])}


def _window_sections(results: dict[str, Any]) -> list[Section]:
    found = results["diagnostics"]
    colours = arm_colours(results)
    titles = {"real": "real windows"} | results["arms"]
    made = [arm for arm in found["tsne"] if arm != "real"]
    measures = {
        "wasserstein": ".3f",
        "kl": ".4f",
        "js": ".4f",
        "imprint": ".3f",
        "nearest_other": ".1f",
        "nearest_is_own": ".0%",
    }
    rows = [
        [titles[arm], *(figure(row[key], style) for key, style in measures.items())]
        for arm, row in found["arms"].items()
    ]

    def draw_tsne(*panels: Any) -> None:
        for axes, arm in zip(panels, made, strict=True):
            for name in ("real", arm):
                axes.scatter(
                    *np.array(found["tsne"][name]).T,
                    s=9,
                    color=colours[name],
                    alpha=0.55,
                    linewidths=0,
                    label=titles[name],
                )
            axes.set(xticks=[], yticks=[])
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    def draw_r2(axes: Any) -> None:
        for arm in made:
            axes.plot(found["arms"][arm]["r2"], color=colours[arm], linewidth=1, label=titles[arm])
        names = list(found["factor_correlations"])
        ticks = range(0, len(names), 1 + len(names) // 16)
        axes.set_xticks(ticks, [names[tick] for tick in ticks], fontsize=7)
        axes.set(ylabel="R² with the real window", ylim=(0, 1.02))
        axes.legend(ncols=5, loc="lower left", bbox_to_anchor=(0, 1))

    return [
        Section(
            "Augmented windows beside real ones",
            "Distances are to a separate sample of real training windows, on each window's last day, so the "
            "first row is "
            "the floor. The imprint is a linear probe's correlation with the label: where it is raised, never validate "
            "on such windows. A model that memorises would lie nearer to other training windows than real ones do.",
            Table(
                [
                    "Windows",
                    "Wasserstein",
                    "KL",
                    "JS",
                    "Label imprint",
                    "To nearest other window",
                    "Nearest is its own",
                ],
                rows,
            ),
            Plot("t-SNE of real and augmented windows", draw_tsne, len(made)),
        ),
        Section("What each factor keeps", plot=Plot("R² of each factor", draw_r2, height=2.8)),
    ]


def diagnostic_sections(results: dict[str, Any]) -> list[Section]:
    found = results["diagnostics"]
    colours = arm_colours(results)
    sectors = results["diagnostics"]["sectors"]
    correlations = pd.Series(found["factor_correlations"], dtype=float)
    strongest = correlations.abs().idxmax()
    falls = pd.DataFrame(sectors["falls"] if sectors else {}).T

    def draw_loss(axes: Any) -> None:
        for arm, losses in found["loss_by_date"].items():
            axes.plot(
                pd.to_datetime(list(losses)), list(losses.values()), color=colours[arm], label=results["arms"][arm]
            )
        axes.set(ylabel="squared error")
        axes.legend(ncols=5, loc="lower left", bbox_to_anchor=(0, 1))

    def draw_data(signal: Any, drops: Any = None) -> None:
        signal.hist(correlations, bins=25, color=PALETTE[2])
        signal.set(title="Factors by correlation with the label", ylabel="factors")
        if drops is not None:
            largest = falls.sum().nlargest(SECTORS_SHOWN).index
            bottom = 0
            parts = list(falls[largest].items())
            if falls.shape[1] > SECTORS_SHOWN:
                parts.append(("the others", falls.drop(columns=largest).sum(axis=1)))
            for (name, counts), colour in zip(parts, PALETTE[1:], strict=False):
                drops.bar(falls.index, counts, bottom=bottom, label=name, color=colour)
                bottom = bottom + counts
            drops.set(title="Labels below -10%, by sector")
            drops.tick_params(axis="x", labelrotation=45)
            drops.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))

    text = (
        f"The strongest factor, {strongest}, has a correlation of {correlations[strongest]:+.3f} with the label: a "
        f"signal-to-noise ratio of {correlations[strongest] ** 2 / (1 - correlations[strongest] ** 2):.4f}."
    )
    if sectors:
        text += (
            f" Sectors explain {sectors['explained']:.0%} of a day's variance in labels; chance would give "
            f"{sectors['by_chance']:.0%}."
        )
    return [
        *(_window_sections(results) if found["tsne"] else []),
        Section(
            "Training loss by date",
            f"Of {results['rows'][0]['backbone']}, seed 0, on the unedited training windows. Predicting zero "
            "gives about 1.",
            plot=Plot("Training loss by quarter", draw_loss, height=2.8),
        ),
        Section(
            "Signal and sameness in the training data",
            text,
            plot=Plot("Factor correlations and falls by sector", draw_data, 1 if falls.empty else 2),
        ),
    ]
