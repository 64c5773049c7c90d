"""What vendors call each column."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from stockloom.errors import InputError, listing

# Within a role, an earlier name wins when a table has several.
_SYNONYMS = {
    "date": "date dates tradedt tradedate tradingdate tradingday signaldate datetime timestamp datadate dlycaldt "
    "traddt trddt pricedate dtyyyymmdd date1 day dt opentime localtime gmttime time 日期 交易日期 交易日 时间 "
    "交易时间 ndate 日付 날짜 일자 windowstart data datum fecha tarih дата",
    "symbol": "symbol permno ticker tscode tckrsymb instrument stockcode code tic stkcd windcode orderbookid seccode "
    "stock stockid security asset sym ric concode 股票代码 证券代码 代码 成分券代码 銘柄コード sinfowindcode "
    "chwindcode secid sccode securitycode constituentcode 成份券代码 成分券代码constituentcode "
    "成份券代码constituentcode codigo 證券代號 isin name",
    "open": "open openprc openprice opening openingprice pxopen opnpric opnprc prcod dlyopen sdqopen nopen 开盘 "
    "开盘价 開盤價 始値 시가 otwarcie eroffnung eroffnungskurs erster ouverture ouv apertura abertura acilis "
    "открытие откр",
    "high": "high askhi highprice dayhigh pxhigh hghpric hiprc prchd dlyhigh sdqhigh nhigh 最高 最高价 最高價 高値 "
    "고가 najwyzszy hoch hochstkurs tageshoch plushaut haut maximo maxima massimo yuksek max макс",
    "low": "low bidlo lowprice daylow pxlow lwpric loprc prcld dlylow sdqlow nlow 最低 最低价 最低價 安値 저가 "
    "najnizszy tief tiefstkurs tagestief plusbas bas minimo minima dusuk min мин",
    "close": "close closelast closeprice closing closingprice pxlast clspric clsprc prccd dlyprc dlyclose sdqclose "
    "nclose 收盘 收盘价 收盤價 終値 종가 zamkniecie schluss schlusskurs cloture cierre chiusura fechamento kapanis "
    "закрытие last lastprice price prc zuletzt dernier ultimo цена kurs",
    "adj_close": "adjclose adjusted adjustmentclose adjustedclose closeadj closeadjusted adjustedcloseprice "
    "adjustedclosingprice adjprcwd sdqadjclose 调整后收盘价 复权收盘价 調整後終値",
    "adj_open": "adjopen adjustedopen",
    "adj_high": "adjhigh adjustedhigh",
    "adj_low": "adjlow adjustedlow",
    "volume": "volume tickvol tickvolume vol totalvolume tradedvolume sharestraded totaltradedquantity tottrdqty "
    "ttltradgvol noofshares numberofshares pxvolume cshtrd dlyvol dnshrtrd sdqvolume ivolume noofshrs 成交量 "
    "成交股數 出来高 거래량 wolumen volumen volumi stucke hacim объем adjvolume",
    "amount": "amount money turnover tottrdval totalturnover dnvaltrd sdqamount iturover netturnov value 成交额 "
    "成交金额 成交金額",
    "vwap": "vwap averageprice avgprice wap 均价",
    "factor": "factor",
    "adj_factor": "adjfactor sdqadjfactor 复权因子",
    "adj_divisor": "cfacpr dlycumfacpr ajexdi",
    "dividend_factor": "trfd",
    "split": "stocksplits splitcoefficient splitfactor splitratio splits split",
    "dividend": "dividends dividendamount divcash exdividend dividend",
    "return": "dlyret dretwd ret",
    "percent_return": "pctchg sdqpctchange 涨跌幅",
    "previous_close": "preclose sdqpreclose 前收盘 前收盘价 昨收价",
    "clock": "clock time ntime 时间",
    "verdict": "verdict kind type decision",
    "ratio": "ratio",
    "side": "side direction longshort 方向",
    "universe": "universe index indexname indexcode 指数 指数代码",
    "start": "start startdate entry entrydate joined mbrstartdt from since indate added dateadded begin 纳入日期 "
    "开始日期",
    "end": "end enddate ending exit exitdate left mbrenddt to until thru outdate removed dateremoved 剔除日期 结束日期",
    "sector": "sector gicssector sectorname branche secteur 板块 一级行业 申万一级行业",
    "industry": "industry gicssubindustry gicsindustry subindustry industryname 行业 所属行业",
    "score": "score prediction pred signal alpha forecast 得分 分数",
    "shares_before": "sharesbefore",
    "ordered": "ordered",
    "line": "holdingsline",
    "reference_price": "referenceprice",
    "horizon": "horizon",
    "weight": "weight weights targetweight portfolioweight indexweight iweight weight% 权重 权重%",
    "shares": "shares quantity qty position units holding 持仓 持仓数量 股数 股票余额",
}
SYNONYMS = {role: names.split() for role, names in _SYNONYMS.items()}
SYNONYMS["adj_close"] += [f"adj{name}" for name in SYNONYMS["close"]]
IGNORE = "ignore"  # the role of a column that the user hides
# These say what a move was. A file is read without them where they hold no numbers.
EVENT_ROLES = ("split", "dividend", "return", "percent_return", "previous_close")
_PORTFOLIO_ROLES = ("side", "weight", "horizon", "shares_before", "ordered", "reference_price", "line")
_MINOR_ROLES = (*EVENT_ROLES, *_PORTFOLIO_ROLES, "verdict", "ratio")
KNOWN_NAMES = {name for role, names in SYNONYMS.items() if role not in _MINOR_ROLES for name in names}
_INITIALS = {"t": "date", "o": "open", "h": "high", "l": "low", "c": "close", "v": "volume", "vw": "vwap"}


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Drop case, accents, punctuation, a unit in brackets and a leading number: `4. Close (USD)` is `close`."""
    adjusted = "adj" if re.search(r"(?i)[(（\[]\s*(adj|[前后]复权)", name) else ""
    name = re.sub(
        r"^(?!Adj|Prev)[^.\d\s]+\.(?=(Open|High|Low|Close|Volume|Adjusted)$)", "", name
    )  # R writes AAPL.Close
    name = re.sub(r"^\s*\d+[a-z]?\.\s|(?<=\S)\s*[(（\[].*", "", name).casefold().replace("ı", "i")
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", name) if letter.isalnum())
    # "Change %" and "Volume %" are other columns than "Change" and "Volume".
    percent = "%" if "%" in name else ""
    return adjusted + unicodedata.normalize("NFC", letters) + percent


def find_roles(names: Sequence[str], roles: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Map each role to the column that plays it. `chosen` is the user's own role-to-name table."""
    plain: dict[str, str] = {}
    for name in names:
        plain.setdefault(plain_name(name), name)
    if set("ohlc") <= set(plain) <= set(_INITIALS) | KNOWN_NAMES | {"n"}:
        plain = {_INITIALS.get(key, key): name for key, name in plain.items()}
        if {"T", "t"} <= set(names):  # Polygon's ticker and time
            plain |= {"symbol": "T", "date": "t"}
    exact = {name.strip().casefold(): name for name in names}
    found = {role: exact[key] for role in roles if (key := chosen.get(role, "\0").strip().casefold()) in exact}
    for role in roles:
        candidates = [plain[key] for key in SYNONYMS[role] if key in plain and plain[key] not in found.values()]
        if candidates:
            found.setdefault(role, candidates[0])
    return found


def hidden_columns(names: Sequence[str], chosen: Mapping[str, str]) -> list[int]:
    """The positions of the columns that the user gave the role "ignore"."""
    hidden = {name.strip().casefold() for name in chosen[IGNORE].split("|")} if IGNORE in chosen else set()
    return [index for index, name in enumerate(names) if name.strip().casefold() in hidden]


def require_chosen(names: Collection[str], roles: Collection[str], chosen: Mapping[str, str]) -> None:
    """Refuse a name that the user gave for one of `roles` and no table has: another column would play it unseen."""
    present = {name.strip().casefold() for name in names}
    for role, name in chosen.items():
        if role in roles and name.strip().casefold() not in present:
            raise InputError(
                f"`--columns {role}={name}` names no column of the prices. Theirs are: {listing(names, 15)}."
            )


def require_roles(found: Collection[str], needed: Sequence[str], names: Sequence[str], origin: str) -> None:
    for role in needed:
        if role not in found:
            raise InputError(
                f"{origin} has no {role} column. Its columns are: {listing(names, 15)}. "
                f"If one of them is the {role}, name it with `--columns {role}=NAME`."
            )
