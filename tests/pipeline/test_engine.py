"""A new version of Snakemake can break only one file."""

import ast

from support import ROOT


def uses_snakemake(node):
    if isinstance(node, ast.Import):
        return any(alias.name.startswith("snakemake") for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").startswith("snakemake")
    if isinstance(node, ast.Attribute):
        return ast.unparse(node.value).rpartition(".")[2] in ("workflow", "_workflow", "_executor")
    return False


def test_only_the_engine_imports_snakemake_or_looks_into_its_objects():
    users = [
        path.name
        for path in (ROOT / "ncl").rglob("*.py")
        if any(map(uses_snakemake, ast.walk(ast.parse(path.read_bytes()))))
    ]
    assert users == ["engine.py"]
