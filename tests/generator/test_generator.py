import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy import stats
from support import FIXTURES, SMALL_GENERATOR, UNTIL

import stockloom as sl
from stockloom.generator import PriceConfig, PriceGenerationPipeline, PriceTransformer, volatility
from stockloom.generator.baselines import fit_baseline
from stockloom.generator.encodings import PlainNumbers
from stockloom.generator.history import History
from stockloom.generator.reading import read_histories
from stockloom.generator.sampling import Start, sample_paths, sample_tokens
from stockloom.generator.text import to_text, to_tokens
from stockloom.hardware import seeded
from stockloom.resources import load_presets

BARS = json.loads((FIXTURES / "format-1" / "generator" / "config.json").read_text())["encoding"]


def opinionated(encoding, **config):
    """A model whose random weights are large enough for its context to matter."""
    with seeded(0):
        model = PriceTransformer(
            PriceConfig(**{"hidden_size": 16, "max_position_embeddings": 336} | config, encoding=encoding)
        )
        for parameter in model.parameters():
            parameter.data += 0.25 * torch.randn_like(parameter)
    return PriceGenerationPipeline.of_model(model, "cpu")


@pytest.fixture(scope="module")
def wild():
    return opinionated(BARS)


@pytest.fixture(scope="module")
def stock(market):
    return market.prices[market.prices["symbol"] == "SIM0000"]


def test_the_closed_forms_are_students():
    z = np.linspace(-30, 30, 101)
    np.testing.assert_allclose(volatility.t_cdf(z), stats.t.cdf(z, 4), atol=1e-12)
    np.testing.assert_allclose(volatility.t_quantile(stats.t.cdf(z, 4)), z, atol=1e-6)
    np.testing.assert_allclose(volatility.t_log_density(z), stats.t.logpdf(z, 4))


@pytest.mark.parametrize("columns", [["close"], ["open", "high", "low", "close", "volume"]])
def test_the_density_integrates_to_one_and_agrees_with_the_sampler(wild, stock, columns):
    past = stock[["date", "symbol", *columns]].head(36)
    (history,), last = read_histories(past, wild.model.encoding)[0], float(past["close"].iloc[-2])
    scale = wild.model.encoding.encode(history, wild.model.encoding.widths(history)[0]).scales[-1]
    middles = volatility.t_quantile((np.arange(100) + 0.5) / 100) * scale
    worlds = [
        History(
            str(index), history.dates, history.values | {"close": np.append(history.close[:-1], last * np.exp(move))}
        )
        for index, move in enumerate(middles)
    ]
    scored = wild.score(worlds, history.dates[-1])
    masses = np.exp(scored["log_density"]) / (100 * stats.t.pdf(middles, 4, scale=scale))  # the integral over each bin
    assert masses.sum() == pytest.approx(1, abs=1e-5) and masses.max() > 3 * masses.min()
    drawn = np.log(wild(past[:-1], 1, 20_000, seed=0).values["close"].ravel() / last)
    np.testing.assert_allclose((drawn[:, None] < middles).mean(0), scored["pit"], atol=0.012)


@pytest.mark.parametrize("config", [{}, {"rotary": False, "hidden_size": 20, "num_attention_heads": 3}])
def test_cached_uncached_padded_and_shared_decoding_agree(config):
    model, prompt = (
        opinionated(BARS, **config).model,
        torch.tensor(to_tokens("57,03,91,")[None].astype(int)),
    )
    cached, uncached = (
        model.generate(prompt, max_new_tokens=45, do_sample=False, use_cache=flag) for flag in (True, False)
    )
    assert torch.equal(cached, uncached) and to_text(cached[0].numpy())[2::3] == "," * 18
    padded = torch.nn.functional.pad(prompt, (3, 0), value=12)
    assert torch.equal(
        model.generate(padded, attention_mask=(padded != 12).long(), max_new_tokens=45, do_sample=False)[:, 3:], cached
    )

    leading = np.random.default_rng(0).random((6, 10))
    tokens = torch.tensor(sample_tokens(model, prompt.numpy(), 3, leading, np.full((6, 30), 0.5)).astype(int))
    totals = model(torch.cat([prompt.repeat(6, 1), tokens], 1)).logits[:, 8:-1:3, :10].softmax(-1).cumsum(-1)
    assert torch.equal((totals <= torch.tensor(leading)[..., None]).sum(-1), tokens[:, ::3])


def test_a_million_values_are_all_valid_and_go_into_alpha158(stock):
    bars = opinionated(BARS, num_hidden_layers=1, max_position_embeddings=28)(stock, 40, 5000, seed=0).paths
    values = bars[["open", "high", "low", "close", "volume"]]
    assert values.size == 1_000_000 and np.isfinite(values).all(axis=None) and (values > 0).all(axis=None)
    assert (bars["high"] >= bars[["open", "close"]].max(axis=1)).all() and (
        bars["low"] <= bars[["open", "close"]].min(axis=1)
    ).all()
    assert sl.alpha158(bars[bars["path"] == 0])["MA20"].notna().all()


@pytest.mark.parametrize(("name", "text"), [("integers", "0, 123, "), ("rounded", "0, 123, "), ("raw", "0, 123.456, ")])
def test_the_papers_encodings_take_zeros_and_cannot_misspell(name, text):
    series = pd.DataFrame({"date": pd.bdate_range("2021-03-15", periods=2), "close": [0, 123.456]})
    encoding = PlainNumbers(name).fit(read_histories(series, PlainNumbers(name))[0])
    pipe = opinionated(encoding.to_dict(), max_position_embeddings=40)
    assert to_text(encoding.encode(read_histories(series, encoding)[0][0], 0).tokens) == text
    closes = pipe(series, 30, 50, seed=0).paths["close"]
    assert len(closes) == 1500 and (closes >= 0).all() and closes.nunique() > 100


def test_encoding_and_decoding_are_inverse(wild, stock):
    (history,), encoding, random = (
        read_histories(stock, wild.model.encoding)[0],
        wild.model.encoding,
        np.random.default_rng(0),
    )
    drawn = sample_paths(wild.model, [Start(encoding.encode(history, 7), random.random((1, 30)), random)])
    longer = History(
        "", np.arange(len(history) + 30), {name: np.append(past, drawn[name]) for name, past in history.values.items()}
    )
    np.testing.assert_array_equal(
        encoding.signatures(encoding.encode(longer, 7).tokens[None], 7)[0, -30:], drawn["signature"][0, 0]
    )


def test_the_future_changes_no_earlier_density_and_the_price_level_none(wild, stock):
    usual = wild.log_likelihood(stock, "2016-01-04")
    early = wild.log_likelihood(stock[stock["date"] <= UNTIL], "2016-01-04")
    pd.testing.assert_frame_equal(usual.head(len(early)), early, atol=1e-5)
    dear = stock.assign(**{name: 4096 * stock[name] for name in ("open", "high", "low", "close")})
    pd.testing.assert_frame_equal(usual, wild.log_likelihood(dear, "2016-01-04"), atol=1e-5)


def test_a_stocks_paths_do_not_depend_on_the_batch(wild, market):
    three = market.prices[market.prices["symbol"] < "SIM0003"]
    together, alone = (wild(prices, 30, 20, seed=1).paths for prices in (three, three[three["symbol"] == "SIM0002"]))
    pd.testing.assert_frame_equal(together.tail(600).reset_index(drop=True), alone, check_exact=True)
    assert alone["date"].iloc[0] == pd.Timestamp("2017-01-02")


@pytest.mark.parametrize("by_character", [False, True])
def test_joint_paths_keep_the_correlation(generator, stock, by_character):
    if by_character:
        generator = PriceGenerationPipeline.from_pretrained(FIXTURES / "format-1" / "generator")
    twin = stock.assign(
        symbol="TWIN", close=stock["close"] * np.exp(np.random.default_rng(0).normal(0, 0.012, len(stock)).cumsum())
    )
    pair = pd.concat([stock, twin])[["date", "symbol", "close"]]
    real = np.log(pair.pivot(index="date", columns="symbol", values="close")).diff().corr().iloc[0, 1]
    joint, apart = (generator(pair, 5, 3000, seed=0, joint=flag) for flag in (True, False))
    assert np.corrcoef(joint.values["close"][..., -1])[0, 1] == pytest.approx(real, abs=0.07)
    assert abs(np.corrcoef(apart.values["close"][..., -1])[0, 1]) < 0.07
    np.testing.assert_allclose(joint.quantiles().iloc[:, 2:], apart.quantiles().iloc[:, 2:], rtol=0.015)


def test_the_auto_classes_and_pipeline_load_a_checkpoint(generator, generator_folder, stock):
    tokenizer = transformers.AutoTokenizer.from_pretrained(generator_folder)
    inputs = tokenizer("57,03,", return_tensors="pt")
    assert (
        inputs["input_ids"][0].tolist() == to_tokens("57,03,").tolist()
        and tokenizer.decode(inputs["input_ids"][0]) == "57,03,"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(generator_folder)
    assert (
        model.generation_config.top_k == 0
        and len(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]).split(",")) == 5
    )
    loaded = transformers.pipeline("price-generation", model=str(generator_folder))
    pd.testing.assert_frame_equal(*(pipe(stock, horizon=3, num_paths=5, seed=0).paths for pipe in (loaded, generator)))
    assert not list(generator_folder.glob("*.py"))


@pytest.mark.parametrize("preset", ["paper-small", "paper-big"])
def test_the_papers_presets_train(preset, stock, tmp_path):
    pipe = sl.train_generator(stock, tmp_path / "g", preset=preset, settings={"steps": 1, "batch_size": 1, "layers": 1})
    assert pipe.model.config.num_attention_heads == load_presets("generator")[preset]["heads"]
    with pytest.raises(sl.InputError, match="no likelihood"):
        pipe.log_likelihood(stock)


def test_fine_tuning_changes_the_weights_and_keeps_the_later_last_day(generator, generator_folder, stock, tmp_path):
    options = {"parent": generator_folder, "settings": {"batch_size": 2, "steps": 10}}
    tuned = sl.train_generator(stock, tmp_path / "g", until="2015-12-31", **options).model
    assert tuned.config.last_day == UNTIL
    assert not torch.equal(tuned.head.returns.weight, generator.model.head.returns.weight)
    assert "not measured" in (tmp_path / "g" / "README.md").read_text()
    options["settings"] |= {"learning_rate": 0.3}
    sl.train_generator(stock, tmp_path / "spoiled", **options)
    assert "from 2016-08-09, so worse than the parent" in (tmp_path / "spoiled" / "README.md").read_text()


def test_a_model_trained_on_closes_alone_takes_bars(stock, tmp_path):
    pipe = sl.train_generator(stock[["date", "close"]], tmp_path / "g", settings=SMALL_GENERATOR | {"steps": 2})
    assert pipe(stock, 2, 2).paths.notna().all(axis=None)


def test_the_model_with_a_step_for_each_character_still_trains(stock, tmp_path):
    pipe = sl.train_generator(stock, tmp_path / "g", preset="per-character", settings={"steps": 2, "batch_size": 2})
    assert isinstance(pipe.model, PriceTransformer) and pipe.model.head.weight.any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda stock: stock.tail(10), {}, "too short a history"),
        (lambda stock: stock.assign(close=5.0), {}, "constant price"),
        (lambda stock: stock.assign(close=stock["close"] - 1000), {}, "must be positive"),
        (lambda stock: stock.head(100), {}, "has seen"),
        (lambda stock: stock, {"horizon": 0}, "horizon"),
        (lambda stock: stock, {"horizon": 2500, "num_paths": 1_000_000}, "GB of memory"),
    ],
)
def test_an_impossible_request_gets_a_message(generator, stock, change, options, message):
    with pytest.raises(sl.InputError, match=message):
        generator(change(stock), **options)


def test_the_garch_baseline_is_archs(stock):
    from arch import arch_model

    returns = np.diff(np.log(stock["close"].astype(float)))
    fit, theirs = fit_baseline("GJR-GARCH-t", returns), arch_model(100 * returns, o=1, dist="t").fit(disp="off")
    np.testing.assert_allclose(
        100 * np.sqrt(fit.variances(returns))[200:], theirs.conditional_volatility[200:], rtol=0.02
    )
    assert fit.log_density(returns, fit.variances(returns)).mean() == pytest.approx(
        theirs.loglikelihood / len(returns) + np.log(100), abs=0.005
    )
