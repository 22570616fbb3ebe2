# Both video models, on synthetic clips of a room.

ROOMS_DIR := $(OUT)/rooms
ROOMS_RUNS := $(foreach scene,still moving object,$(scene)-linear $(scene)-motion)
get_room_noise = $(if $(filter moving,$1),0,0.03)

SECTIONS += rooms
rooms.title = Rooms
rooms.text = A still room under noise of σ 0.03, in which skill cannot pass 50% for long; lights \
    that circle without noise; and a parcel that appears halfway through. Each model starts from \
    nothing, and the table counts its first frames too. The belief is the denoised frame.
rooms.files = $(ROOMS_DIR)/skill.tsv $(ROOMS_DIR)/events-in-the-object-scene.tsv \
    $(ROOMS_RUNS:%=$(ROOMS_DIR)/%.png)

.SECONDARY:

$(ROOMS_DIR)/scene-%.zarr: $(SETTINGS)
	cliste synth room --scene $* --noise $(call get_room_noise,$*) \
	    --frames $(call sized,300,120,12) --overwrite -o $@

ROOMS_PREDICT_COMMAND = cliste predict-video $< --save prediction,belief,surprise --overwrite -o $@

$(ROOMS_DIR)/%-linear.zarr: $(ROOMS_DIR)/scene-%.zarr
	$(ROOMS_PREDICT_COMMAND) --model linear

$(ROOMS_DIR)/%-motion.zarr: $(ROOMS_DIR)/scene-%.zarr
	$(ROOMS_PREDICT_COMMAND) --model motion

$(ROOMS_DIR)/%.png: $(ROOMS_DIR)/%.zarr
	cliste sheet $< --count 6 --size 192 --overwrite -o $@

$(ROOMS_DIR)/events-in-the-object-scene.tsv: $(ROOMS_DIR)/scene-object.zarr
	cliste predict-video $< --events > $@

$(ROOMS_DIR)/skill.tsv: $(ROOMS_RUNS:%=$(ROOMS_DIR)/%.zarr)
	printf 'run\tevents\tskill\tnoise floor\n' > $@
	for run in $(ROOMS_RUNS); do \
	    cliste info $(ROOMS_DIR)/$$run.zarr | awk -v OFS='\t' -v run=$$run '{ info[$$1] = $$2 } \
	        END { print run, info["events"], info["skill"], info["noise_floor"] }'; \
	done >> $@
