from dataclasses import replace

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.engine import tree


@pytest.fixture
def cache_folder(tmp_path_factory, monkeypatch):
    """An empty cache that trusts files' times at once, as it does for files that are not brand new."""
    folder = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("TORCHMP_LINT_CACHE_DIR", str(folder))
    monkeypatch.setattr(tree, "_SETTLED_NANOSECONDS", 0)
    return folder


@pytest.fixture
def cached(cache_folder):
    """Check with and without the cache, demand one result, and return `file:line CODE` for each finding."""

    def run(*paths, overlays=None, **options):
        paths, settings = paths or ["."], Settings(**options)
        result = check(paths, settings, overlays=overlays)
        assert result == check(paths, replace(settings, cache=False), overlays=overlays)
        return [f"{f.location.path.name}:{f.location.line} {f.code}" for f in result.findings]

    return run
