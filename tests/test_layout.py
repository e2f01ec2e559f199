import ast
import configparser
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports(*patterns):
    """Each (file, module that it imports)."""
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text())):
            name = path.relative_to(ROOT).as_posix()
            if isinstance(node, ast.Import):
                yield from ((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((name, f"{node.module}.{alias.name}") for alias in node.names)


def importers(prefixes, *patterns):
    return {file for file, module in imports(*patterns) if f"{module}.".startswith(prefixes)}


def test_imports_run_from_cli_to_chat_to_models():
    assert importers(("beamchat.models.",), "chat/**/*.py")
    assert not importers(("beamchat.chat.", "beamchat.cli."), "models/**/*.py")
    assert not importers(("beamchat.cli.",), "chat/**/*.py")


def test_a_search_never_calls_the_model():
    model = ("beamchat.models.transformer.", "beamchat.models.cache.cache.", "torch.")
    assert not importers(model, "chat/search/**/*.py")


def test_the_oracles_are_no_part_of_the_product():
    found = importers(("transformers.", "tokenizers."), "cli.py", "chat/**/*.py", "models/**/*.py")
    assert found == {"models/cache/for_transformers.py"}


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = [
        file.parent for top in ("chat", "models") for file in (ROOT / top).rglob("__init__.py")
    ]
    packages = {".".join(("beamchat", *folder.relative_to(ROOT).parts)) for folder in folders}
    assert set(setup["options"]["packages"].split()) == packages
