"""The default generator, whose trunk runs once a day."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from support import UNTIL

import stockloom as sl
from stockloom.generator import DayConfig, DayTransformer, PriceGenerationPipeline, volatility
from stockloom.generator.daily import bins
from stockloom.generator.daily.encoding import spell
from stockloom.generator.daily.inputs import Stock
from stockloom.generator.daily.sampling import Chance
from stockloom.generator.engines import engine_of
from stockloom.generator.history import History
from stockloom.generator.reading import read_histories
from stockloom.hardware import seeded

PRICES = ["open", "high", "low", "close"]


def opinionated(**config):
    """A model whose random weights are large enough for its context to matter."""
    with seeded(0):
        model = DayTransformer(
            DayConfig(
                **{"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "context_days": 24} | config
            )
        )
        for parameter in model.parameters():
            parameter.data += 0.12 * torch.randn_like(parameter)
    return PriceGenerationPipeline.of_model(model, "cpu")


@pytest.fixture(scope="module")
def wild():
    return opinionated()


@pytest.fixture(scope="module")
def shipped():
    return PriceGenerationPipeline.from_pretrained()


@pytest.fixture(scope="module")
def stock(market):
    return market.prices[market.prices["symbol"] == "SIM0000"]


def history_of(prices, pipe):
    return read_histories(prices, pipe.model.encoding)[0][0]


@pytest.mark.parametrize("columns", [["close"], [*PRICES, "volume"]])
def test_the_density_integrates_to_one_and_agrees_with_the_sampler(wild, stock, columns):
    past = stock[["date", "symbol", *columns]].head(60)
    history, last = history_of(past, wild), float(past["close"].iloc[-2])
    scale = Stock.of(history, wild.model.encoding).days.scales[-1]
    middles = volatility.t_quantile((bins.RETURN_EDGES[1:] + bins.RETURN_EDGES[:-1]) / 2) * scale
    closes = [np.append(history.close[:-1], last * np.exp(move)) for move in middles]
    worlds = [History(str(index), history.dates, history.values | {"close": own}) for index, own in enumerate(closes)]
    scored = wild.score(worlds, history.dates[-1], joint=False)
    ratios = np.exp(scored["log_density"] - scored["base_log_density"])
    assert ratios @ np.diff(bins.RETURN_EDGES) == pytest.approx(1, abs=1e-5) and ratios.max() > 1.5 * ratios.min()
    drawn = np.log(wild(past[:-1], 1, 20_000, seed=0).values["close"].ravel() / last)
    np.testing.assert_allclose((drawn[:, None] < middles).mean(0), scored["pit"], atol=0.012)


@pytest.mark.parametrize("layers", [1, 2])
def test_each_drawn_day_is_where_the_likelihood_of_the_finished_path_puts_it(stock, layers):
    """So the cache, the running means and the re-encoding all agree with a fresh reading, also beyond the context."""
    pipe = opinionated(num_hidden_layers=layers)
    engine, history = engine_of(pipe.model), history_of(stock[["date", "symbol", "close"]], pipe)
    leading = np.random.default_rng(0).uniform(0.02, 0.98, (3, 60))
    drawn = engine.draw_each([engine.read(history)], [Chance(np.random.default_rng(1), leading)], untrained=False)
    dates = np.append(history.dates, history.dates[-1] + 1 + np.arange(60))
    paths = [
        History(str(row), dates, {"close": np.append(history.close, own)}) for row, own in enumerate(drawn["close"][0])
    ]
    pits = pipe.score(paths, dates[-60], joint=False)["pit"]
    np.testing.assert_allclose(pits, leading.ravel(), atol=0.06)
    assert np.corrcoef(pits, leading.ravel())[0, 1] > 0.998


def test_the_text_has_the_pipelines_chances_whatever_its_padding(wild, stock):
    model, tokenizer = wild.model, wild.tokenizer
    own = Stock.of(history_of(stock.head(50), wild), model.encoding)
    ids = torch.tensor(spell(own.days.digits, 7).astype(int))[None]
    chances = model(ids, covariates=torch.tensor(own.covariates(None))[None]).logits[0, :-1].log_softmax(-1)
    by_place = chances.gather(1, ids[0, 1:, None])[-7:, 0]
    scored = wild.log_likelihood(stock.head(50)).iloc[-1]["log_density"]
    base = volatility.t_log_density(own.days.returns / own.days.scales)[-1] - np.log(own.days.scales[-1])
    mass = np.diff(bins.RETURN_EDGES)[own.days.digits[-1, 0]]
    assert by_place[:2].sum().item() == pytest.approx(scored - base + np.log(mass), abs=1e-4) and by_place[6] == 0

    texts = ["574123,039876,41", "57,"]
    for side in ("left", "right"):
        batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
        together = model(**batch, output_hidden_states=True)
        for row, text in enumerate(texts):
            alone = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
            is_real = batch["attention_mask"][row].bool()
            torch.testing.assert_close(together.logits[row, is_real], alone.logits[0])
            torch.testing.assert_close(together.hidden_states[-1][row, is_real], alone.hidden_states[-1][0])
    written = tokenizer.batch_decode(
        model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), max_new_tokens=12)
    )
    assert [{len(day) for day in text.strip().split(",")[:-1]} for text in written] == [{6}, {2}]


def test_the_future_changes_no_earlier_density_and_the_price_level_none(wild, market):
    prices = market.prices[market.prices["symbol"] < "SIM0012"]
    usual = wild.log_likelihood(prices, "2016-01-04")
    early = wild.log_likelihood(prices[prices["date"] <= UNTIL], "2016-01-04")
    pd.testing.assert_frame_equal(usual[usual["date"] <= UNTIL].reset_index(drop=True), early, atol=1e-5)
    dear = prices.assign(**{name: 4096 * prices[name] for name in PRICES})
    pd.testing.assert_frame_equal(usual, wild.log_likelihood(dear, "2016-01-04"), atol=1e-5)
    assert not np.allclose(usual["log_density"], wild.log_likelihood(prices, "2016-01-04", joint=False)["log_density"])


def test_a_stocks_paths_do_not_depend_on_the_batch(wild, market):
    many = market.prices[market.prices["symbol"] < "SIM0012"]
    last = many[many["symbol"] == "SIM0011"].tail(35)
    together, alone = (
        wild(prices, 30, 20, seed=1).paths for prices in ([many[many["symbol"] < "SIM0011"], last], last)
    )
    pd.testing.assert_frame_equal(together.tail(600).reset_index(drop=True), alone, check_exact=True)


@pytest.mark.parametrize(("symbol", "limit"), [("SH600001", 0.1), ("SH688001", 0.2)])
def test_paths_keep_their_boards_limit_and_ticks_and_go_into_prepare(shipped, stock, symbol, limit, tmp_path):
    close = (20 * np.exp(np.cumsum((4 * np.diff(np.log(stock["close"][-200:]))).clip(-0.09, 0.09)))).round(2)
    prices = pd.DataFrame(
        {"date": stock["date"][-199:], "symbol": symbol, "close": 3 * close, "factor": 3.0, "volume": 1e6}
    )
    prices = prices.assign(open=prices["close"], high=prices["close"] + 0.3, low=prices["close"] - 0.3)
    drawn = shipped(prices, 80, 300, seed=0)
    quoted = {name: drawn.values[name][0] / 3 for name in PRICES}
    before = np.insert(quoted["close"][:, :-1], 0, close[-1], axis=1)
    for values in quoted.values():
        assert np.abs(100 * values - (100 * values).round()).max() < 0.01
        assert (np.abs(values - before) <= limit * before + 0.0051).all()
    assert (np.abs(quoted["close"] / before - 1) > limit - 0.005).any()
    assert (quoted["high"] >= np.maximum(quoted["open"], quoted["close"])).all()
    assert (quoted["low"] <= np.minimum(quoted["open"], quoted["close"])).all()
    assert len(sl.prepare(drawn.paths[drawn.paths["path"] == 0], tmp_path / "p")) == 80


def test_an_index_falls_harder_than_it_rises_and_stays_in_range_for_years(shipped):
    from arch.data import sp500

    index = sp500.load().loc[:"2016-12-30"]
    values = shipped(index, 1000, 200, seed=0).values
    returns = np.diff(np.log(values["close"][0]))
    assert np.corrcoef(returns[:, :-1].ravel(), np.abs(returns[:, 1:]).ravel())[0, 1] < -0.04
    assert pd.Series(returns[:, :990].reshape(-1, 10).sum(1)).skew() < -0.5
    assert 0.08 < np.median(returns[:, -250:].std(1)) * np.sqrt(252) < 0.3
    assert 0.4 < np.median(values["volume"][0, :, -1]) / index["Volume"][-60:].mean() < 2.5


def test_a_fund_stays_with_its_index_and_a_late_stock_is_kept(shipped, market, stock):
    noise = np.random.default_rng(0).normal(0, 5e-4, len(stock))
    fund = stock.assign(symbol="FUND", close=stock["close"] * np.exp(noise))
    late = market.prices[market.prices["symbol"] == "SIM0001"][:-2]
    drawn = shipped(pd.concat([fund, stock, late])[["date", "symbol", "close"]], 10, 2000, seed=0, joint=True)
    spread = np.log(drawn.values["close"][0] / drawn.values["close"][1])
    assert np.diff(spread).std() == pytest.approx(np.diff(noise).std(), rel=0.25) and spread[:, -1].std() < 1.5e-3
    assert drawn.symbols[-1] == "SIM0001" and "no bar on 2016-12-30 (1): SIM0001" in repr(drawn)


def test_the_pipeline_takes_its_defaults_from_transformers_and_closes_without_dates(stock):
    pipe = transformers.pipeline("price-generation", horizon=3, num_paths=7)
    closes = stock["close"].to_numpy()
    dated = stock.set_index("date")["close"]
    for prices in (closes, closes.tolist(), pd.Series(closes), dated):
        assert pipe(prices).values["close"].shape == (1, 7, 3)
    assert pipe(np.column_stack([closes, closes[::-1]]), horizon=2).values["close"].shape == (2, 7, 2)
    with pytest.raises(sl.InputError, match="no keyword 'horizons'"):
        pipe(closes, horizons=4)
