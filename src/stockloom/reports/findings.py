"""The section of every report that lists what was repaired and left out."""

from typing import Any

from stockloom.prices.findings import Findings
from stockloom.reports.page import Section, Table


def findings_sections(results: dict[str, Any]) -> list[Section]:
    """From the "findings" of `results.json`, which the first results lack."""
    if "findings" not in results:
        return []
    findings = Findings.from_json(results["findings"])
    rows = findings.table()
    table = Table(["Symbol", "Date", "Finding", "Detail"], rows.to_numpy().tolist(), labels=4) if len(rows) else None
    return [
        Section(
            "Repairs, and what was left out", " ".join(findings.sentences()) or repr(findings), table, is_printed=False
        )
    ]
