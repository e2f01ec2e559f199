"""The first message of a new Open WebUI, with the tools that its own source builds.

Only that source is installed. Its database, and all else that it imports, are mocks.
"""

import asyncio
import importlib.util
import sys
from pathlib import Path
from unittest import mock

SOURCE = Path(importlib.util.find_spec("open_webui").origin).parent
REAL = ("utils.skill_files", "tools.builtin", "utils.tools")
SWITCHED_ON = [f"{name}.enable" for name in ("automations", "calendar", "memories", "notes")]


class Mocks(dict):
    """Stands for `__import__`."""

    def __call__(self, name, *args):
        if name == "open_webui.utils.json_codec":
            return mock.Mock(JSONCodec=sys.modules["json"])
        if name == "open_webui.env":
            limits = ("KNOWLEDGE_GREP_MAX_MATCHES", "VIEW_FILE_DEFAULT_MAX_CHARS")
            return mock.MagicMock(ENABLE_KB_EXEC=False, **dict.fromkeys(limits, 10_000))
        if name in self or name.startswith(("open_webui", "fastapi")):
            return self.setdefault(name, mock.MagicMock())
        return __import__(name, *args)


def default_request(model, question):
    mocks = Mocks()
    for name in REAL:
        path = SOURCE / f"{name.replace('.', '/')}.py"
        spec = importlib.util.spec_from_file_location(f"its.{name}", path)
        module = mocks[f"open_webui.{name}"] = importlib.util.module_from_spec(spec)
        module.__builtins__ = __builtins__ | {"__import__": mocks}
        spec.loader.exec_module(module)
    module.Config.get_many = mock.AsyncMock(return_value=dict.fromkeys(SWITCHED_ON, True))
    module.Config.get = mock.AsyncMock(side_effect=SWITCHED_ON.__contains__)
    context = {"__user__": {"role": "admin"}, "__metadata__": {"chat_id": "1"}}
    tools = asyncio.run(module.get_builtin_tools(mock.Mock(), context, {"memory": True}, {}))
    return {
        "model": model,
        "messages": [{"role": "user", "content": question}],
        "stream": True,
        "tools": [{"type": "function", "function": tool["spec"]} for tool in tools.values()],
    }
