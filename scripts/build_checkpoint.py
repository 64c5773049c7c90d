"""Rebuild a shipped checkpoint and its card. DATA holds the folders cn_a and us.

    python scripts/build_checkpoint.py NAME DATA [--card-only]

The generator's card quotes the results of `scripts/studies/generator_report.py`, the forecasters' those of
`best_forecaster.py`, and the editor's those of `taught_editor.py`: after running one again, use `--card-only`.
"""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path

import stockloom as sl
from stockloom.hub import SHIPPED
from stockloom.outputs import OutputFolder, read_manifest
from stockloom.resources import resource
from stockloom.studies.verdict import spell

sys.path.append(str(Path(__file__).parent / "studies"))
from generator_report import training_prices
from panels import SHIPPED_FOR_THE_PAPER, Work
from records import RESULTS, load_result

FROM_TRAINING = ("Denoising loss", "Training loss", "Squared error", "The same for")  # other results are made anew
CN_SOURCE = (
    "A-share prices come from a public Qlib dump that states no licence, and lack stocks that were later delisted."
)


def generator(data, work, out):
    if not out.exists():
        sl.train_generator(training_prices(data), out, until="2014-12-31")
    results = {}
    for market in ("us", "cn"):
        if (RESULTS / f"generator-{market}.json").exists():
            for row in load_result(f"generator-{market}")["likelihood"]:
                if row["model"] in ("GARCH-t", "untrained base"):
                    results[f"{market}: gain over {row['model']}"] = spell(row["gain"])
                    results[f"{market}: over {row['model']}, without limit and unchanged days"] = spell(
                        row["gain_on_ordinary_days"]
                    )
    method = "Nats a day with 95% intervals, on 200 stocks of each market from 2015, by `stockloom assess`."
    source = "US prices come from Kaggle's Huge Stock Market Dataset (CC0), and hold survivors only."
    source += " The S&P 500 and NASDAQ series are those of the arch package."
    return sl.PriceGenerationPipeline.from_pretrained(out), results, f"{method} {source} {CN_SOURCE}"


def editor(data, work, out):
    if not out.exists():
        sl.train_editor(Work(data, work).cn_panel("alpha158"), out, until="2015-12-31", preset="thorough")
    (row,) = (row for row in load_result("taught")["rows"] if row["run"] == "us-shipped")
    results = {
        "S&P 500: RankIC without edits": f"{row['rank_ic']['target']:.4f}",
        "S&P 500: gain from edits": spell(row["gains"]["target"]),
    }
    method = (
        "The S&P 500 is a market that this editor has not seen. An MLP trained on 2014 and 2015, and was tested from "
        f"2016 to October 2017, by `stockloom compare`. {row['steering']}"
    )
    return sl.FactorEditPipeline.from_pretrained(out), results, f"{method} {CN_SOURCE}"


def forecaster(factors, data, work, out):
    if not out.exists():
        shutil.copytree(Work(data, work).train_forecaster(factors, "paper"), out)
    results = {}
    for row in load_result("best")["rows"]:
        if row["period"] == "paper" and not row["delisted"] and row["model"] in (factors, "ridge"):
            name = f"{row['universe'].upper()}, {'ridge, the control' if row['model'] == 'ridge' else 'this model'}"
            results[f"{name}: RankIC"] = spell(row["rank_ic"])
            if row["portfolio"]:
                results[f"{name}: excess return a year"] = spell(row["portfolio"]["excess"], "+.1%")
    method = (
        "Tested from 2020-04-01 to 2022-09-30, with 95% intervals. Excess return is the optimiser's, at a tracking "
        "error of 4%, after costs and slippage, over the index's weights. The recipe was chosen on earlier years, "
        "though early trials of its parts saw this period. It has not been tested on another market."
    )
    return sl.Forecaster.from_pretrained(out), results, f"{method} {CN_SOURCE}"


BUILDERS = {
    "generator-daily": generator,
    "editor-cn-2015": editor,
    **{name: partial(forecaster, factors) for factors, name in SHIPPED_FOR_THE_PAPER.items()},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/checkpoints"))
    parser.add_argument("--card-only", action="store_true", help="keep the shipped weights")
    arguments = parser.parse_args()
    shipped = SHIPPED / arguments.name
    trained = shipped if arguments.card_only else arguments.work / arguments.name
    model, results, evaluation = BUILDERS[arguments.name](arguments.data, arguments.work, trained)
    facts = read_manifest(trained)["facts"]
    trained_results = {name: value for name, value in facts["results"].items() if name.startswith(FROM_TRAINING)}
    facts |= {
        "name": arguments.name,
        "license": "apache-2.0",
        "results": trained_results | results,
        "evaluation": evaluation,
    }
    if isinstance(model, sl.FactorEditPipeline):
        model.transformer.register_to_config(card=facts)
    elif isinstance(model, sl.Forecaster):
        model.card = facts
    else:
        model.model.config.facts = facts
    with OutputFolder(shipped, overwrite=True).writing() as folder:
        model.save_pretrained(folder)
    shutil.copy(shipped / "README.md", resource("model_cards") / f"{arguments.name}.md")


if __name__ == "__main__":
    main()
