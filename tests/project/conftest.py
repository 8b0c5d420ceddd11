"""The plan that is made for a project on disk."""

import pytest

from torchmp_lint import Settings
from torchmp_lint.engine.checker import Checker


@pytest.fixture
def database(project):
    def open_project(files):
        (opened,) = Checker()._open([project(files)], Settings(cache=False), {})
        return opened

    return open_project


@pytest.fixture
def entries(database):
    """The kind and name of each entry in one file."""

    def of(file, files):
        return [(entry.kind, entry.name) for entry in database(files).entries(file)]

    return of
