import ast

from support import ROOT, python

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


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "stockloom", "--help")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout and "typer" in imported and not imported & {"torch", "pandas", "numpy"}
