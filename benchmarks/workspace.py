"""The models that are measured, and where the peers and their copies of the models live."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

MODELS = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "3b": "HuggingFaceTB/SmolLM3-3B",
    "granite": "ibm-granite/granite-4.0-350m",
    "granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
MIXTURE, RANDOM_MODELS = "granite-moe", ("llama-8b", "qwen3.5-2b", "gemma4-e2b")
USUAL_MODELS = ("360m", "1.7b")
FOUR_BIT = ("Q4_K_M", "Q4_0")
GGUF_TYPES = (*FOUR_BIT, "F16")
SAFETENSORS = "safetensors"
# ONNX Runtime reports usage unless told not to. OpenVINO's reporter is uninstalled by the set-up.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_CHECKPOINT_FILES = ["*config.json", "*token*.json", "chat_template.jinja", "model*.safetensors*"]


@dataclass(frozen=True)
class Workspace:
    root: Path

    def environment(self, name: str) -> Path:
        return self.root / "environments" / name

    def program(self, environment: str, name: str = "python") -> Path:
        return self.environment(environment) / "bin" / name

    def llama_cpp(self, build: str) -> Path:
        """Its "source", its "native" build, or the "avx2" build of its CPU library."""
        return self.root / "llama.cpp" / build

    def llama_tool(self, name: str) -> Path:
        return self.llama_cpp("native") / "bin" / f"llama-{name}"

    def converted(self, model: str, library: str) -> Path:
        return self.root / "models" / model / library

    def gguf(self, model: str, weights: str) -> Path:
        return self.converted(model, "llama.cpp") / f"{weights}.gguf"

    def model_options(self, model: str, weights: str) -> dict[str, str]:
        """What makes beamchat run these weights: a GGUF type, SAFETENSORS, int8 or int4."""
        if weights in GGUF_TYPES:
            return {"model": str(self.gguf(model, weights))}
        quantize = {} if weights == SAFETENSORS else {"quantize": weights}
        return {"model": str(checkpoint(model)), **quantize}

    def baseline(self) -> dict[str, str]:
        """The variables under which `beamchat` is the checkout at baseline/beamchat."""
        if not (checkout := self.root / "baseline" / "beamchat").is_dir():
            raise SystemExit(f"To compare with another version, build it in {checkout}.")
        return {"PYTHONPATH": str(checkout.parent)}


def checkpoint(model: str) -> Path:
    """The folder of a model's original files, downloaded if need be."""
    try:
        folder = snapshot_download(
            MODELS[model], allow_patterns=_CHECKPOINT_FILES, local_files_only=True
        )
    except LocalEntryNotFoundError:
        folder = snapshot_download(MODELS[model], allow_patterns=_CHECKPOINT_FILES)
    return Path(folder)
