"""The small JSON files from which the docs' tables are made."""

import json
import os
import platform
import re
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def hardware():
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores, "
        f"{torch.backends.cpu.get_cpu_capability()}"
    )


def save_result(name, content):
    """One line for each key, or for each item of a list, with five significant digits."""
    content = json.loads(
        json.dumps(content, default=float),
        parse_float=lambda text: float(f"{float(text):.5g}"),
        parse_constant=lambda _: None,
    )

    def spell(value):
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]" if isinstance(value, list) else json.dumps(value)

    RESULTS.mkdir(exist_ok=True)
    lines = ",\n".join(f" {json.dumps(key)}: {spell(value)}" for key, value in content.items())
    (RESULTS / f"{name}.json").write_text("{\n" + lines + "\n}\n")


def load_result(name):
    return json.loads((RESULTS / f"{name}.json").read_text())
