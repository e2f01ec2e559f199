import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

# No client reports to its makers.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@pytest.fixture
def command():
    def run(name, *arguments, **variables):
        program = Path(sys.executable).with_name(name)
        words, environment = [program, *map(str, arguments)], os.environ | variables
        return subprocess.check_output(words, input="", text=True, env=environment)

    return run


@pytest.fixture
def llm_on(command, tmp_path):
    def configured(server, name, key):
        model = {"model_id": "beamchat", "model_name": name, "api_base": server.url}
        model |= {"api_key_name": "beamchat", "supports_schema": True, "supports_tools": True}
        (tmp_path / "extra-openai-models.yaml").write_text(json.dumps([model]))  # JSON is YAML
        (tmp_path / "keys.json").write_text(json.dumps({"beamchat": key}))
        return partial(command, "llm", "-m", "beamchat", LLM_USER_PATH=str(tmp_path))

    return configured
