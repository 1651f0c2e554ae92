PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# The GPU targets run offline, on the packages of PYTHON and any wheels in the folder WHEELS.
MINUTES ?= 8
BENCH ?= --workloads oscillate radial inference
GPU_SITE := build/gpu-site
GPU_PYTHON := PYTHONPATH=$(CURDIR):$(CURDIR)/$(GPU_SITE) timeout -v $(MINUTES)m $(PYTHON)
GPU_INSTALL := $(GPU_PYTHON) -m pip install --quiet --no-index --no-deps --target $(GPU_SITE)

.PHONY: demo test lint bench test-gpu bench-gpu gpu-site

demo: $(READY)
	$(BIN)/opkit demo -o demo --overwrite

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.peers
	$(BIN)/python -m benchmarks

test-gpu: gpu-site
	$(GPU_PYTHON) -m pytest --gpu tests/opkit/test_gpu.py tests/opkit/linops/test_routes.py \
		tests/recipes/test_devices.py tests/nets/test_bridge.py

bench-gpu: gpu-site
	$(GPU_PYTHON) -m benchmarks --device cuda --sizes large --rounds 2 --output build/benchmarks-gpu \
		--contenders opkit cufinufft torchkbnufft sigpy eager $(BENCH)

gpu-site:
	rm -rf $(GPU_SITE)
	$(if $(WHEELS),$(GPU_INSTALL) $(WHEELS)/*.whl)
	@$(GPU_PYTHON) -c "import cupy, torch; cupy.zeros(1); torch.zeros(1).cuda()" 2>/dev/null || \
		{ echo "error: $(PYTHON) has no GPU that both CuPy and torch can use" >&2; exit 1; }
	$(GPU_INSTALL) --no-build-isolation .

.venv/.peers: $(READY)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[peers]"
	$(BIN)/python -m pip install --quiet --no-deps mrpro==0.261015
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[nets,cluster,bench,dev]"
	touch $@
