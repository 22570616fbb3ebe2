# Completion of scenes from world A, by dictionaries learned from world A and from world B. The two
# synthetic worlds differ only in one rule, which relates three parts of a face.

SCENES ?= 60
WORLDS_DIR := $(OUT)/worlds
WORLDS_SETTINGS := $(call remember,worlds-settings,$(SCENES))
WORLDS_TEST_COMMAND = cliste synth worlds --count $(call sized,100,100,6) --seed 2 --overwrite

SECTIONS += worlds
worlds.title = Two worlds
worlds.text = In world A a face smiles when its eyes are alike, and in world B when they differ. \
    A dictionary learns $(SCENES) scenes of each, and completes unseen scenes of world A. Red \
    outlines what was filled, and yellow its evidence. Atoms alone, with no relations, can only \
    offer the commonest atom.
worlds.files = $(addprefix $(WORLDS_DIR)/,hidden-mouth.png hidden-mouth.tsv \
    hidden-half.png hidden-half.tsv dictionary-of-world-A.png)

.SECONDARY:

$(WORLDS_DIR)/world-%.zarr: $(WORLDS_SETTINGS)
	cliste synth worlds --world $* --count $(SCENES) --overwrite -o $(WORLDS_DIR)/scenes-$*.zarr \
	    | cliste atoms-learn - --patch 16 --scales 1 --overwrite -o $@

$(WORLDS_DIR)/dictionary-of-world-A.png: $(WORLDS_DIR)/world-A.zarr
	cliste sheet $< --count 2 --overwrite -o $@

$(WORLDS_DIR)/truth.zarr: $(SETTINGS)
	$(WORLDS_TEST_COMMAND) -o $@

# $(call complete_scenes,NAME,WORLD,CONTEXT)
complete_scenes = cliste complete $(WORLDS_DIR)/$*/seen.zarr \
    --atoms $(WORLDS_DIR)/world-$2.zarr --context $3 \
    --json --overwrite -o $(WORLDS_DIR)/$*/$1.zarr > $(WORLDS_DIR)/$*/$1.jsonl

$(WORLDS_DIR)/hidden-%.png $(WORLDS_DIR)/hidden-%.tsv: $(HERE)/worlds_report.py \
    $(WORLDS_DIR)/truth.zarr $(WORLDS_DIR)/world-A.zarr $(WORLDS_DIR)/world-B.zarr
	$(WORLDS_TEST_COMMAND) --hide $* -o $(WORLDS_DIR)/$*/seen.zarr
	$(call complete_scenes,one-context,A,1)
	$(call complete_scenes,world-A,A,2)
	$(call complete_scenes,world-B,B,2)
	$(call complete_scenes,atoms-alone,A,0)
	$(RUN_PYTHON) $< $(WORLDS_DIR)/hidden-$*.png $(WORLDS_DIR)/truth.zarr \
	    $(patsubst %,$(WORLDS_DIR)/$*/%.zarr,seen one-context world-A world-B atoms-alone) \
	    > $(WORLDS_DIR)/hidden-$*.tsv
