"""A check for `--check`: passes the code on standard input if its slugify() is right.

That code is a model's, so it runs with limits, in a temporary folder. This is no sandbox.
"""

import contextlib
import sys
import tempfile

if sys.platform != "win32":  # where only --check-timeout limits it
    import resource

    for limit, most in [(resource.RLIMIT_CPU, 5), (resource.RLIMIT_FSIZE, 1 << 20)]:
        resource.setrlimit(limit, (most, most))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    names = {"__name__": "candidate"}
    exec(sys.stdin.read(), names)
    for text, slug in [("Hello World", "hello-world"), ("  Tea, for two! ", "tea-for-two")]:
        assert names["slugify"](text) == slug, f"{text!r} gave {names['slugify'](text)!r}"
