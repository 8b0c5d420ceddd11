"""Tell config files by their names, and decode them."""

from __future__ import annotations

import json

YAML, JSON, TOML = (".yaml", ".yml"), (".json",), (".toml",)
CONFIG_SUFFIXES = YAML + JSON + TOML
CONFIG_FOLDERS = ("conf", "config", "configs", "cfg", "cfgs", "options")
MAX_CONFIG_SIZE = 512 * 1024
"""A larger file is data, and is not opened."""


def is_config_name(name: str) -> bool:
    return name.lower().endswith(CONFIG_SUFFIXES)


def decode_config(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
