# Local hooks, so that commits and CI use the same tools and the settings in pyproject.toml.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: uv run --group lint ruff check --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: uv run --group lint ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: uv run --group lint mypy
        language: system
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
      - id: lint-imports
        name: import-linter
        entry: uv run --group lint lint-imports
        language: system
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
