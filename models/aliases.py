"""Short names for checkpoints on the hub."""

ALIASES = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite": "ibm-granite/granite-4.0-350m",
    "3b": "HuggingFaceTB/SmolLM3-3B",
}
ALIAS_OF = {repo: alias for alias, repo in ALIASES.items()}
