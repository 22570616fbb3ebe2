# A codec trained on a narrow domain encodes a memory, and is then trained further on a wider one.
# Each arm of the experiment is one configuration of `cliste continue`, given by ARM.flags.

WIDTH ?= $(call sized,48,48,16)
BLOCKS ?= $(call sized,2,2,1)
BATCH ?= $(call sized,8,8,2)
RATE ?= 0.01
START_STEPS ?= $(call sized,3000,600,4)
STEPS ?= $(call sized,2000,600,4)
GENERATION_STEPS ?= $(call sized,1000,200,4)
CUES ?= $(call sized,10000,10000,2)
SEEDS ?= $(call sized,401 402 403,402,402)
SHOWN_SEED ?= 402
ARMS ?= $(call sized,ordinary replay compatible decoder-only,ordinary replay compatible,replay)
GENERATIONS ?= $(call sized,1 2 3 4 5,1 2 3 4 5,1)
PHOTOGRAPHS := $(if $(DATA),kodak cid22,cat grey)
DOMAINS ?= $(if $(TINY),text,$(PHOTOGRAPHS) text captions video)

ordinary.flags = --method ordinary
replay.flags = --method replay --replay-weight auto
compatible.flags = --method compatible
decoder-only.flags = --method ordinary --freeze-encoder

CONTINUING_DIR := $(OUT)/continuing
INPUTS_DIR := $(CONTINUING_DIR)/inputs
MAX_PICTURE_COUNT := $(call sized,1000,120,6)
TEXT_PAGE_COUNT := $(call sized,40,25,2)
RUN_CODECS := $(foreach arm,$(ARMS),$(SEEDS:%=$(CONTINUING_DIR)/runs/$(arm)-%.zarr))
GENERATION_CODECS := $(GENERATIONS:%=$(CONTINUING_DIR)/generation-%.zarr)
SHEET_ARMS := start $(filter-out decoder-only,$(ARMS))
CONTINUING_SETTINGS := $(call remember,continuing-settings,$(WIDTH) $(BLOCKS) $(BATCH) \
    $(START_STEPS) $(STEPS) $(GENERATION_STEPS) $(CUES) $(SEEDS) $(SHOWN_SEED) $(ARMS) \
    $(GENERATIONS) $(DOMAINS) $(RATE))
REPORT_FILES := $(addprefix $(CONTINUING_DIR)/,held-out-results.tsv \
    percent-change-of-MSE-by-domain.tsv before-continuing.tsv development-curves.png \
    each-run.tsv pilots.tsv generations-in-a-row.tsv cohorts.tsv costs.tsv)

SECTIONS += continuing continuing-pictures
continuing.title = Continuing: results
continuing.text = A codec of width $(WIDTH) and $(BLOCKS) blocks learns \
    $(if $(DATA),flowers,micrographs and galaxies) for $(START_STEPS) updates and writes a memory \
    of others. Each arm then makes $(STEPS) updates of $(BATCH) crops of general photographs. \
    Figures are the mean ± standard deviation of the seeds ($(SEEDS)).
continuing.files = $(REPORT_FILES)
continuing-pictures.title = Continuing: pictures
continuing-pictures.text = The first six sources of each set, for seed $(SHOWN_SEED). Then each \
    arm's own sheet: its curves, its development pictures and memories at every measurement, its \
    first cues and its first failures. Click a picture to see it pixel for pixel.
continuing-pictures.files = $(CONTINUING_DIR)/held-out-memories.png \
    $(patsubst %,$(CONTINUING_DIR)/fresh-%.png,new $(DOMAINS)) \
    $(ARMS:%=$(CONTINUING_DIR)/progress-and-cues-%.png)

.SECONDARY:

# Input datasets

$(INPUTS_DIR)/done: $(SETTINGS) $(HERE)/continuing_inputs.py
	rm -rf $(CONTINUING_DIR)
	$(RUN_PYTHON) $(HERE)/continuing_inputs.py $(INPUTS_DIR) --most $(MAX_PICTURE_COUNT) \
	    --data $(call quote_for_shell,$(DATA))
	cliste synth text --count $(TEXT_PAGE_COUNT) --seed 101 -o $(INPUTS_DIR)/text
	cliste synth text --count $(TEXT_PAGE_COUNT) --seed 102 -o $(INPUTS_DIR)/captions \
	    --over $(INPUTS_DIR)/$(lastword $(PHOTOGRAPHS))
	cliste synth text --count $(TEXT_PAGE_COUNT) --seed 103 -o $(INPUTS_DIR)/generation-3
	cliste synth text --count $(TEXT_PAGE_COUNT) --seed 104 -o $(INPUTS_DIR)/generation-5 \
	    --over $(INPUTS_DIR)/new
	touch $@

# The base codec and its memory

$(CONTINUING_DIR)/generation-0.zarr: $(INPUTS_DIR)/done $(CONTINUING_SETTINGS)
	cliste train $(INPUTS_DIR)/first --width $(WIDTH) --blocks $(BLOCKS) --batch $(BATCH) \
	    --steps $(START_STEPS) --overwrite -o $@

$(CONTINUING_DIR)/memory-0.zarr: $(CONTINUING_DIR)/generation-0.zarr
	cliste encode $(INPUTS_DIR)/remembered --codec $< --overwrite \
	    -o $(CONTINUING_DIR)/latents-0.zarr | cliste bind --overwrite -o $@

# One run per arm and seed: the codec runs/ARM-SEED.zarr, and the study studies/ARM-SEED.zarr

get_study_path = $(patsubst $(CONTINUING_DIR)/runs/%,$(CONTINUING_DIR)/studies/%,$(1))

stem_seed = $(lastword $(subst -, ,$*))

$(CONTINUING_DIR)/runs/%.zarr: $(CONTINUING_DIR)/memory-0.zarr
	cliste continue $(INPUTS_DIR)/new --memory $< $($(*:%-$(stem_seed)=%).flags) \
	    --seed $(stem_seed) --steps $(STEPS) --batch $(BATCH) --rate $(RATE) --cues $(CUES) \
	    --originals $(INPUTS_DIR)/remembered $(DOMAINS:%=--domain $(INPUTS_DIR)/%) \
	    --study $(CONTINUING_DIR)/studies/$*.zarr --overwrite -o $@

# Successive generations. Each is trained on a new dataset, and then appends it to the memory.

previous_memory = $(CONTINUING_DIR)/memory-$(word $*,0 $(GENERATIONS)).zarr

$(GENERATION_CODECS): $(CONTINUING_DIR)/generation-%.zarr: $$(previous_memory)
	cliste continue $(INPUTS_DIR)/generation-$* --memory $< --seed $(SHOWN_SEED) \
	    --steps $(GENERATION_STEPS) --batch $(BATCH) --rate $(RATE) --cues $(CUES) \
	    --originals $(INPUTS_DIR)/remembered \
	    $(GENERATIONS:%=--originals $(INPUTS_DIR)/generation-%) --overwrite -o $@

$(GENERATIONS:%=$(CONTINUING_DIR)/memory-%.zarr): $(CONTINUING_DIR)/memory-%.zarr: \
    $$(previous_memory) $(CONTINUING_DIR)/generation-%.zarr
	rm -rf $@ $@.copy && cp -R $< $@.copy
	cliste encode $(INPUTS_DIR)/generation-$* --prefix generation-$* --codec $(word 2,$^) \
	    --overwrite -o $(CONTINUING_DIR)/latents-$*.zarr | cliste bind --append -o $@.copy
	mv $@.copy $@

# Tables and sheets

$(REPORT_FILES): $(CONTINUING_DIR)/reported ;

$(CONTINUING_DIR)/reported: $(HERE)/continuing_report.py $(RUN_CODECS) $(GENERATION_CODECS)
	$(RUN_PYTHON) $< $(CONTINUING_DIR) $(call get_study_path,$(RUN_CODECS)) \
	    --generations $(GENERATION_CODECS)
	touch $@ $(REPORT_FILES)

$(CONTINUING_DIR)/shown/done: $(firstword $(RUN_CODECS))
	rm -rf $(@D)
	$(RUN_PYTHON) $(HERE)/continuing_report.py $(@D) $(call get_study_path,$<) \
	    --link-shown $(INPUTS_DIR)
	touch $@

stem_codec = $(CONTINUING_DIR)/$(if $(filter start,$*),generation-0,runs/$*-$(SHOWN_SEED)).zarr

$(CONTINUING_DIR)/fresh/%.zarr: $$(stem_codec) $(CONTINUING_DIR)/shown/done
	cliste encode $(CONTINUING_DIR)/shown/fresh --codec $< --overwrite \
	    -o $(CONTINUING_DIR)/fresh/latents/$*.zarr | cliste bind --overwrite -o $@

$(CONTINUING_DIR)/reread/%.zarr: $$(stem_codec) $(CONTINUING_DIR)/memory-0.zarr
	cliste readback $(word 2,$^) --codec $< --overwrite -o $@

$(CONTINUING_DIR)/fresh-%.png: $(SHEET_ARMS:%=$(CONTINUING_DIR)/fresh/%.zarr)
	cliste sheet $(CONTINUING_DIR)/shown/fresh/$* --prefix $* $^ --overwrite -o $@

$(CONTINUING_DIR)/held-out-memories.png: $(CONTINUING_DIR)/shown/done \
    $(SHEET_ARMS:%=$(CONTINUING_DIR)/reread/%.zarr)
	cliste sheet $(CONTINUING_DIR)/shown/memories $(filter %.zarr,$^) --overwrite -o $@

$(CONTINUING_DIR)/progress-and-cues-%.png: $$(stem_codec)
	cliste sheet $(call get_study_path,$<) --overwrite -o $@
