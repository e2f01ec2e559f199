"""The shape of the source: which way imports run, what names mean, and how full folders get."""

import ast
import configparser
import shutil
import subprocess
from collections import Counter, defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ("cli.py", "chat/**/*.py", "models/**/*.py")
MAX_FILES = 12

# A part imports only from the lines below its own, so not from its neighbours on a line either.
LAYERS = {
    "": ["cli", "chat", "models"],
    "chat": [
        "command_line",
        "bot commands repl server",
        "verbs",
        "batch",
        "conversation",
        "display openai",
        "engine",
        "passages",
        "prompt search",
        "options tools",
        "results home textfiles",
        "errors",
    ],
    "models": [
        "quantize",
        "transformer custom",
        "layers",
        "cache",
        "kernels",
        "checkpoint",
        "config tokenizer",
        "families",
        "formats rope protocol",
        "logits files aliases threads",
        "errors",
    ],
}


@cache
def trees(*patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def imports(*patterns):
    """Each (file, name that it imports), those in functions and for type checking included."""
    for file, tree in trees(*patterns).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def importers(prefixes, *patterns):
    return {file for file, module in imports(*patterns) if f"{module}.".startswith(prefixes)}


def module_of(file):
    return tuple(file.removesuffix(".py").removesuffix("/__init__").split("/"))


@cache
def graph():
    """Each module of the source, as the parts of its name, and those that it imports."""
    found = {module_of(file): set() for file in trees(*SOURCE)}
    for file, name in imports(*SOURCE):
        package, *parts = name.split(".")
        prefixes = (tuple(parts[:end]) for end in range(len(parts), 0, -1))
        if package == "beamchat" and (module := next(filter(found.__contains__, prefixes), None)):
            found[module_of(file)] |= {module} - {module_of(file)}
    return found


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_run_one_way(folder):
    def part(module):
        inside = module if not folder else module[1:] if module[0] == folder else ()
        return inside[0] if inside else None

    depth = {name: line for line, names in enumerate(LAYERS[folder]) for name in names.split()}
    assert set(map(part, graph())) - {None} <= depth.keys(), "give the new part a place in LAYERS"
    crossings = [
        (module, imported)
        for module in graph()
        for imported in graph()[module]
        if part(module) and part(imported) and part(module) != part(imported)
    ]
    assert crossings
    upward = [(a, b) for a, b in crossings if depth[part(a)] >= depth[part(b)]]
    assert [f"{'.'.join(a)} imports {'.'.join(b)}" for a, b in upward] == []


def test_no_modules_import_each_other_in_a_circle():
    TopologicalSorter(graph()).prepare()  # raises CycleError, which names them


def type_names(tree):
    """Of classes, and of aliases: the CamelCase names that a module assigns, but for TypeVars."""
    yield from (node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    for node in tree.body:
        match node:
            case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar" | "ParamSpec"))):
                pass
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if name.lstrip("_")[:1].isupper() and not name.isupper():
                    yield name


def test_each_type_name_has_one_meaning():
    files = defaultdict(list)
    for file, tree in trees(*SOURCE).items():
        for name in type_names(tree):
            files[name.lstrip("_")].append(file)
    assert {"Chatbot", "FinishReason"} <= files.keys()
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


@pytest.mark.skipif(
    not ((ROOT / ".git").exists() and shutil.which("git")), reason="needs git's list of files"
)
def test_no_folder_is_too_full_to_take_in():
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    files = (file for file in tracked.split("\0") if file and not file.endswith(".md"))
    counts = Counter(str(PurePosixPath(file).parent) for file in files)
    assert {folder: count for folder, count in counts.items() if count > MAX_FILES} == {}


def test_a_search_never_calls_the_model():
    model = ("beamchat.models.transformer.", "beamchat.models.cache.cache.", "torch.")
    assert not importers(model, "chat/search/**/*.py")


def test_the_oracles_are_no_part_of_the_product():
    found = importers(("transformers.", "tokenizers."), *SOURCE)
    assert found == {"models/cache/for_transformers.py"}


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = [
        file.parent for top in ("chat", "models") for file in (ROOT / top).rglob("__init__.py")
    ]
    packages = {".".join(("beamchat", *folder.relative_to(ROOT).parts)) for folder in folders}
    assert set(setup["options"]["packages"].split()) == packages
