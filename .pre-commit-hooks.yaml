- id: torchmp-lint
  name: torchmp-lint
  description: Find PyTorch's multiprocessing traps without running the program.
  entry: torchmp-lint check --force-exclude
  language: python
  # A project's `default_language_version` may be older than the 3.10 that this needs.
  language_version: python3
  types_or: [python, jupyter, yaml, json, toml]
  # pre-commit also counts files such as `poetry.lock` and `Pipfile` among these types.
  files: '(^|/)[^./]+$|\.(py\w*|ipynb|ya?ml|json|toml)$'
  exclude: '(^|/)Pipfile$'
  require_serial: true
