PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench vscode

demo: .venv/installed
	$(BIN)/unicox tune bert --hw host
	$(BIN)/unicox tune resnet50 --hw host

test: .venv/installed-dev
	$(BIN)/pytest -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/unicox format --check intrinsics examples dataset unicox
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Needs oneDNN 3 under ONEDNN_ROOT; benchmarks/onednn.py says how to get it.
bench: .venv/installed
	$(BIN)/python benchmarks/onednn.py bert resnet50 odd floats --threads 1 2
	$(BIN)/python benchmarks/signs.py bert resnet50
	$(BIN)/python benchmarks/overheads.py

# Needs Node.js 20. It leaves editors/vscode/unicox.vsix, for `code --install-extension`.
vscode:
	cd editors/vscode && npm install --no-audit --no-fund && npm test && npm run package

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[onnx,tflite]'
	$(BIN)/python -m compileall -q hwdesc unicox
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	$(BIN)/python -m compileall -q hwdesc unicox
	touch $@ .venv/installed
