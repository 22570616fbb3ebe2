# The noise that bundling and erasure add to a percept, measured and in theory.

VECTORS_DIR := $(OUT)/vectors
VECTORS_PICTURES := $(if $(DATA),$(DATA)/kodak,$(VECTORS_DIR)/text.zarr)

SECTIONS += vectors
vectors.title = Hypervectors
vectors.text = Dots are measured on real latents, each region scaled to unit power; lines are \
    theory. Erased components that are known can be solved for until fewer than 2,048 are left.
vectors.files = $(VECTORS_DIR)/bundles.png $(VECTORS_DIR)/erasures.png

$(VECTORS_DIR)/text.zarr: $(SETTINGS)
	cliste synth text --count 16 --size 128 --overwrite -o $@

$(VECTORS_DIR)/latents.zarr: $(SETTINGS) $(if $(DATA),,$(VECTORS_PICTURES))
	cliste encode $(VECTORS_PICTURES) --overwrite -o $@

$(VECTORS_DIR)/bundles.png $(VECTORS_DIR)/erasures.png &: \
    $(HERE)/vectors_report.py $(VECTORS_DIR)/latents.zarr
	$(RUN_PYTHON) $^ $(VECTORS_DIR)
