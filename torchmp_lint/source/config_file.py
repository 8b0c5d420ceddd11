"""Tell config files by their names, and decode them."""

from __future__ import annotations

import json
import re

YAML, JSON, TOML = (".yaml", ".yml"), (".json",), (".toml",)
CONFIG_SUFFIXES = YAML + JSON + TOML
_FOLDER_WORDS = frozenset(
    {"conf", "config", "configs", "cfg", "cfgs", "hparams", "opt", "options", "settings"}
)
MAX_CONFIG_SIZE = 512 * 1024
"""A larger file is data, and is not opened."""


def is_config_name(name: str) -> bool:
    return name.lower().endswith(CONFIG_SUFFIXES)


def decode_config(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_config_folder(name: str) -> bool:
    """Whether its first or last word says so, as in `configs`, `train_cfg` and `OptionsV2`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    return any(word.lower() in _FOLDER_WORDS for word in words[:1] + words[-1:])
