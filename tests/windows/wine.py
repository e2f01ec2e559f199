"""Puts Windows' Python under Wine in FOLDER, with a wheel of this checkout and no torch.

    python tests/windows/wine.py FOLDER

Then python, pip, pytest and beamchat in FOLDER run them. Only the wheel is made anew each time.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
ZIG = [sys.executable, "-m", "ziglang"]
# pip reads markers for the system that it runs on, so what only Windows needs is named here.
PACKAGES = """colorama psutil tzdata pip pyarrow pypdf[crypto] starlette uvicorn
    gguf hypothesis openai pydantic[email] pyte pytest pytest-timeout pytest-xdist
    sacrebleu scipy tokenizers<1"""

# The last may be more seconds than a socket takes on Windows.
LINUX_ONLY = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "HF_HUB_ETAG_TIMEOUT")

# Wine 8 lacks bcryptprimitives.dll, from which every wheel made with Rust takes random numbers.
RANDOM_NUMBERS = """
int SystemFunction036(void *, unsigned);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) {
    return SystemFunction036(to, size);
}
"""
# Wine 8 reports success and makes no link. Windows refuses, outside its developer mode.
NO_LINKS = """
import os
def symlink(*_, **__):
    raise OSError(22, "A required privilege is not held by the client", None, 1314)
os.symlink = symlink
"""


def run(*command, **options):
    subprocess.run([*map(str, command)], check=True, **options)


def write_launcher(folder, name, *program, piped=False, **variables):
    """Under Wine, Python can't start if its output is a file, such as a log. A pipe will do."""
    variables |= {
        "WINEPREFIX": folder / "prefix",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;ucrtbase=n,b",  # no downloads; Microsoft's C library
        "LC_ALL": "C.UTF-8",
        "TINY_MODELS": folder / "models",
    }
    settings = [f"{key}={value}" for key, value in variables.items()]
    unset = [f"--unset={variable}" for variable in LINUX_ONLY]
    command = shlex.join(
        [
            "env",
            *unset,
            *settings,
            "wine",
            *map(str, program),
        ]
    )
    line = f'{command} "$@" </dev/null 2>&1 | cat' if piped else f'exec {command} "$@"'
    (folder / name).write_text(f"#!/usr/bin/env bash\nset -o pipefail\n{line}\n")
    (folder / name).chmod(0o755)


def install_python(folder, home):
    conda = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    run(*conda, "--platform", "win-64", "--prefix", home, "python=3.11")
    run(folder / "winecfg", "-v", "win10")
    (source := folder / "random.c").write_text(RANDOM_NUMBERS)
    library = folder / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    run(*ZIG, "cc", "-target", "x86_64-windows-gnu", "-shared", "-s", source, "-o", library)
    (home / "Lib/site-packages/sitecustomize.py").write_text(NO_LINKS)


def install_packages(home):
    wanted = ["-r", ROOT / "requirements/light.txt", *PACKAGES.split()]
    platform = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
    target = ["--upgrade", "--no-compile", "--target", home / "Lib/site-packages"]
    run(*PIP, "install", *platform, *target, *wanted)


def build_wheel(folder, home):
    """From a copy of the files that git knows, so that no build for Linux gets into it."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    source = folder / "source"
    for stale in (source, folder / "dist"):
        shutil.rmtree(stale, ignore_errors=True)
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file() and not name.startswith("tests/"):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, source / name)
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as config:
        print(f"[build_ext]\ninclude_dirs={home}/include\nlibrary_dirs={home}/libs", file=config)
        config.flush()
        cross = {"_PYTHON_HOST_PLATFORM": "win-amd64", "DIST_EXTRA_CONFIG": config.name}
        options = ["--no-deps", "--no-build-isolation", "--wheel-dir", folder / "dist"]
        run(*PIP, "wheel", *options, source, env=os.environ | cross)
    [wheel] = (folder / "dist").glob("*-abi3-win_amd64.whl")
    if not any(name.endswith("_native.pyd") for name in zipfile.ZipFile(wheel).namelist()):
        sys.exit("The kernels did not compile. PIP_VERBOSE=2 shows why.")
    return wheel


def main(folder):
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    folder.mkdir(parents=True, exist_ok=True)
    home, installed = folder / "Python 3.11", folder / "installed"
    write_launcher(folder, "winecfg", "winecfg")
    write_launcher(folder, "python", home / "python.exe")
    for module in ("pip", "pytest"):  # the tests read and write their own files as UTF-8
        python = [home / "python.exe", "-P", "-m", module]
        write_launcher(folder, module, *python, piped=True, PYTHONUTF8=1)
    write_launcher(folder, "beamchat", home / "Scripts/beamchat.exe")
    if not installed.exists():
        install_python(folder, home)
        installed.touch()
    wanted = PACKAGES + (ROOT / "requirements/light.txt").read_text()
    if installed.read_text() != wanted:
        install_packages(home)
        installed.write_text(wanted)
    options = ["--quiet", "--isolated", "--no-index", "--no-deps", "--no-warn-script-location"]
    options += ["--force-reinstall", "--disable-pip-version-check"]
    run(folder / "pip", "install", *options, build_wheel(folder, home))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
