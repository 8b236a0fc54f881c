PYTHON ?= python3
# `make bench PEERS=` does without the other libraries.
PEERS ?= peers
VENV := .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)/oldest
PYTEST := -m pytest --numprocesses 2

export PATH := $(abspath $(BIN)):$(PATH)
export PYO3_PYTHON := $(abspath $(BIN))/python

.PHONY: test quick test-oldest demo bench figures gpu valgrind arm fuzz lint build wheel check-wheel check-installs

test: lint build
	cargo test
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml croupier._core
	$(BIN)/python $(PYTEST)

# Under a minute, after `make test` has built everything once.
quick:
	EXAMPLES=10 $(BIN)/python $(PYTEST) tests/graph tests/collate tests/dataset tests/project/test_fast_paths.py tests/project/test_layout.py

# The wheel, on the oldest libraries that are supported. The frameworks need newer ones.
test-oldest: wheel $(OLDEST)/installed
	$(OLDEST)/bin/python -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	$(OLDEST)/bin/python $(PYTEST) --ignore tests/integrations/test_frameworks.py --ignore tests/project/test_typing.py \
		--deselect 'tests/project/test_docs.py::test_code_in_the_docs[frameworks.md]'

demo: build
	$(BIN)/python examples/photos.py

bench: $(VENV)/bench.installed $(PEERS:%=$(VENV)/%.installed) build
	$(BIN)/python benches/compare.py $(ONLY)

# Runs the whole benchmark, and puts its results in the docs and the README's chart.
figures: $(VENV)/bench.installed $(VENV)/peers.installed build
	$(BIN)/python benches/compare.py --save
	$(BIN)/python benches/publish.py

wheel: $(VENV)/demo.installed
	rm -rf dist
	maturin build --release --out dist
	maturin sdist --out dist

check-wheel: wheel
	$(BIN)/python scripts/check_install.py dist/*.whl

check-installs: wheel
	$(BIN)/python scripts/check_install.py dist/* git+file://$(CURDIR)

# Needs no Rust and no build: only $(PYTHON) with the wheel, pytest and pillow.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA GPU'"
	$(PYTHON) -m pytest --noconftest -c /dev/null -p no:cacheprovider --rootdir . -o pythonpath=$(CURDIR)/tests tests/run/test_gpu.py
	$(PYTHON) benches/compare.py --gpu

valgrind:
	cargo test --release --config \
		"target.'cfg(all())'.runner = 'valgrind --quiet --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite'"

# Needs Rust's standard library for this target, its gcc, and qemu.
arm:
	cargo test --target aarch64-unknown-linux-gnu --lib --tests \
		--config "target.aarch64-unknown-linux-gnu.linker = 'aarch64-linux-gnu-gcc'" \
		--config "target.aarch64-unknown-linux-gnu.runner = 'qemu-aarch64 -L /usr/aarch64-linux-gnu'"

# Needs cargo-fuzz. The decoder has no unsafe code, so it does without a sanitizer.
SECONDS ?= 1200
fuzz:
	mkdir -p target/fuzz/corpus && cp rust/jpeg/tests/files/*.jpg target/fuzz/corpus
	cargo fuzz run --fuzz-dir rust/jpeg/fuzz --target-dir target/fuzz --sanitizer none --features link \
		--debug-assertions decode target/fuzz/corpus -- -artifact_prefix=target/fuzz/ \
		-max_total_time=$(SECONDS) -timeout=2 -max_len=16384 -rss_limit_mb=256

lint: $(VENV)/dev.installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

build: $(VENV)/demo.installed
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .

$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet "pip>=25.1"
	$(OLDEST)/bin/python -m pip install --quiet --group oldest
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
