# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

# The tests start hundreds of interpreters.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint

run: .venv/ready
	$(BIN)/devrun -t 600 -- $(BIN)/pytest --smallest \
		-m "cpu or torch and not slow or openvino and not slow or onnxruntime and not slow"
	$(BIN)/devrun -t 600 -- $(BIN)/pytest tests/triton/test_kernels.py --smallest --hw-emulate --hw-must-run torch
	$(BIN)/devrun -t 600 -- $(BIN)/pytest -m "rocm or knp" --smallest --hw-emulate

test: .venv/ready
	$(BIN)/pytest -n 2 --hw-emulate -m "not slow" $(ARGS)

test-slow: .venv/ready
	$(BIN)/pytest -n 2 --hw-emulate -m slow $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@
