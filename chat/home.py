"""Where the user's files live: under BEAMCHAT_HOME, or where the platform keeps such things."""

import os
from pathlib import Path

import platformdirs

from beamchat.models.files import user_path


def config_file() -> Path:
    return (_home() or platformdirs.user_config_path("beamchat")) / "config.toml"


def data_folder() -> Path:
    return _home() or platformdirs.user_data_path("beamchat")


def cache_folder() -> Path:
    home = _home()
    return home / "cache" if home else platformdirs.user_cache_path("beamchat")


def _home() -> Path | None:
    home = os.environ.get("BEAMCHAT_HOME")
    return user_path(home) if home else None
