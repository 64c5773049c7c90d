import ast

from support import ROOT, python

import stockloom as sl

SOURCE = ROOT / "src" / "stockloom"
# A package may import from earlier lines only. Modules at the top level come first of all.
LAYERS = [
    ["metrics", "training"],
    ["prices"],
    ["trading", "factors", "generator"],
    ["editor", "tail_risk"],
    ["augmenters"],
    ["forecasters"],
    ["studies"],
    ["reports"],
    ["commands"],
    ["cli"],
]


def test_imports_point_one_way():
    level = {package: index for index, packages in enumerate(LAYERS) for package in packages} | {
        "__main__.py": len(LAYERS)
    }
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} < set(level)
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("stockloom."):
                other = node.module.split(".")[1]
                assert other == own or other not in level or level[other] < level.get(own, -1), (
                    f"{path} imports {other}"
                )


def test_there_is_one_training_loop():
    assert [path.name for path in SOURCE.rglob("*.py") if ".backward(" in path.read_text("utf-8")] == ["steppers.py"]


def imported_by(*command):
    """The packages, and the modules directly in them, that a command imports."""
    done = python("-X", "importtime", "-m", "stockloom", *command)
    assert done.returncode == 0, done.stderr[-1000:]
    names = [line.split("|")[-1].strip().split(".") for line in done.stderr.splitlines()]
    return {".".join(name[:depth]) for name in names for depth in (1, 2)}


def test_help_imports_nothing_heavy():
    imported = imported_by("--help")
    assert "typer" in imported and not imported & {"torch", "pandas", "numpy"}


def test_prepare_imports_no_library_of_models(market, tmp_path):
    market.prices.to_parquet(tmp_path / "prices.parquet")
    imported = imported_by("prepare", tmp_path / "prices.parquet", "--out", tmp_path / "panel")
    assert "numba" in imported and not imported & {"torch", "datasets", "huggingface_hub", "scipy.stats"}


def test_rank_imports_no_library_that_only_training_needs(tmp_path):
    sl.simulate_market(60, 100, since="2021-01-04").prices.to_parquet(tmp_path / "prices.parquet")
    command = ["rank", "forecaster-cn-2020", tmp_path / "prices.parquet", "--transfer", "--cash", "1e6"]
    imported = imported_by(*command, "--out", tmp_path / "scores.csv")
    assert "torch" in imported
    assert not imported & {"diffusers", "transformers", "accelerate", "datasets", "torch._dynamo", "scipy.stats"}
