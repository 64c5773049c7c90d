"""Rebuild a shipped checkpoint and its card. DATA holds the folders cn_a, us and stocknet.

    python scripts/build_checkpoint.py NAME DATA [--card-only]

The generator's card quotes the results of `scripts/studies/generator_report.py`, and the forecaster's those of
`best_forecaster.py`: after running one again, use `--card-only`.
"""

import argparse
import shutil
import sys
from pathlib import Path

import stockloom as sl
from stockloom.hub import SHIPPED
from stockloom.outputs import OutputFolder, read_manifest
from stockloom.resources import resource
from stockloom.studies.verdict import spell

sys.path.append(str(Path(__file__).parent / "studies"))
from generator_report import training_prices
from records import RESULTS, load_result

CN_SOURCE = (
    "A-share prices come from a public Qlib dump that states no licence, and lack stocks that were later delisted."
)


def cn_panel(data, work):
    if not (work / "cn").exists():
        tables = {name: data / "cn_a" / f"{name}.csv" for name in ("members", "sectors")}
        sl.prepare(
            sorted(data.glob("cn_a/prices*")), work / "cn", benchmark=data / "cn_a" / "benchmark.parquet", **tables
        )
    return work / "cn"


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


def compared(result):
    found = {}
    for row in result.results["rows"]:
        gain = f", gain {spell(row['rank_ic_gain'])}" if "rank_ic_gain" in row else ""
        found[f"RankIC of {row['backbone']}, {result.results['arms'][row['arm']]}"] = f"{row['rank_ic']:.4f}{gain}"
    return found


def editor(data, work, out):
    if not out.exists():
        sl.train_editor(cn_panel(data, work), out, until="2015-12-31")
    panel = sl.prepare(
        data / "stocknet" / "prices.parquet",
        work / "stocknet",
        sectors=data / "stocknet" / "sectors.csv",
        overwrite=True,
    )
    result = sl.compare(
        panel, ("2016-01-01", "2017-09-01"), work / "stocknet-compare", editor=out, transfer=True, top=10, drop=10
    )
    method = (
        "RankIC is on StockNet (Xu and Cohen; 88 large US stocks), a market that this editor has not seen: forecasters "
        "trained until 2015 and tested from 2016 to 2017-09-01, three seeds, by `stockloom compare`."
    )
    return (
        sl.FactorEditPipeline.from_pretrained(out),
        compared(result),
        f"{method} {result.results['verdict'][0]} {CN_SOURCE}",
    )


def forecaster(data, work, out):
    if not out.exists():
        sl.train_forecaster(cn_panel(data, work), out, until="2020-03-31", universe="csi300")
    results = {}
    for row in load_result("best")["rows"]:
        if row["label"] == "tradable":
            name = f"{row['universe'].upper()}, {'this model' if row['model'] == 'default' else 'ridge, the control'}"
            results[f"{name}: RankIC"] = spell(row["rank_ic"])
            results[f"{name}: excess return a year"] = spell(row["excess"], "+.1%")
    method = (
        "Tested from 2020-04-01 to 2022-09-30, with 95% intervals. Excess return is a daily top-30 portfolio's, after "
        "costs, over the equal-weighted universe. The recipe was chosen on earlier years, though early trials of its "
        "parts saw this period. It has not been tested on another market."
    )
    return sl.Forecaster.from_pretrained(out), results, f"{method} {CN_SOURCE}"


BUILDERS = {"generator-daily": generator, "editor-cn-2015": editor, "forecaster-cn-2020": forecaster}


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
    facts |= {
        "name": arguments.name,
        "license": "apache-2.0",
        "results": facts["results"] | results,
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
