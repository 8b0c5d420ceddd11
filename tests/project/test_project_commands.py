"""The console commands that a project's build files declare."""

import pytest

from torchmp_lint.project.commands import declared_commands


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[project.scripts]\nfit = "tool.cli:main"'),
        ("pyproject.toml", '[project.gui-scripts]\nfit = "tool.cli : main [gpu]"'),
        ("pyproject.toml", '[project.entry-points.console_scripts]\nfit = "tool.cli:main"'),
        ("pyproject.toml", '[tool.poetry.scripts]\nfit = "tool.cli:main"'),
        ("pyproject.toml", '[tool.poetry.scripts]\nfit = { callable = "tool.cli:main" }'),
        ("setup.cfg", "[options.entry_points]\nconsole_scripts =\n    fit = tool.cli:main"),
        ("setup.py", 'setup(entry_points={"console_scripts": ["fit=tool.cli:main"]})'),
        ("setup.py", 'setup(entry_points=dict(console_scripts=["fit = tool.cli:main"]))'),
        ("setup.py", 'setup(entry_points="""\n[console_scripts]\nfit=tool.cli:main\n""")'),
        ("setup.py", 'ALL = ["fit=tool.cli:main"]\nsetup(entry_points={"console_scripts": ALL})'),
        ("setup.py", 'points = {}\npoints["console_scripts"] = ["fit=tool.cli:main"]'),
    ],
)
def test_each_way_to_declare_a_command(file, text):
    assert declared_commands(file, text) == [("tool.cli", "main")]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "project = 1"),
        ("pyproject.toml", "[project.scripts]\nfit = 1"),
        ("pyproject.toml", '[project.entry-points.plugins]\nfit = "tool.cli:main"'),
        ("pyproject.toml", '[tool.poetry.scripts]\nfit = { reference = "fit.sh", type = "file" }'),
        ("setup.cfg", "console_scripts"),
        ("setup.py", "setup("),
        ("setup.py", 'ALL = ALL\nsetup(entry_points={"console_scripts": ALL})'),
    ],
)
def test_a_broken_or_unrelated_file_declares_none(file, text):
    assert declared_commands(file, text) == []
