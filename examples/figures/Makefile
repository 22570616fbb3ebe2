# Runs every study with cliste commands, and builds one static page of results: $(OUT)/index.html.
#
#   make figures [DATA=directory] [QUICK=1] [-j N] [OUT=directory] [SECTIONS=name]
#
# Run it in the repository's root. DATA holds the real photographs and clips; without it, the
# pictures are generated or come with scikit-image. QUICK=1 takes minutes. TINY=1 is a smoke test.
#
# Each *.mk file in this directory is a study. It adds a section to the page like this:
#
#   SECTIONS += worlds
#   worlds.title = Two worlds
#   worlds.text  = An optional paragraph.
#   worlds.files = $(OUT)/worlds/first-scenes.png $(OUT)/worlds/accuracy.tsv
#
#   $(OUT)/worlds/accuracy.tsv: $(SETTINGS)
#   	mkdir -p $(@D)
#   	cliste … --count $(call sized,1000,100,4) > $@
#
# Pictures and TSV tables appear in the order given, captioned by their file names.
#
#   $(call sized,FULL,QUICK,TINY)   expands to the argument for the run's size
#   $(SETTINGS)                     a file that is rewritten when DATA or the run's size changes
#   $(call remember,FILE,TEXT)      expands to $(OUT)/FILE, which is rewritten when TEXT changes
#   $(HERE), $(RUN_PYTHON)          this directory, and a Python interpreter that has cliste

HERE := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
RUN_PYTHON ?= python3
sized = $(if $(TINY),$3,$(if $(QUICK),$2,$1))
OUT ?= build/figures$(call sized,,-quick,-tiny)

SHELL := bash
.SHELLFLAGS := -e -o pipefail -c
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.SUFFIXES:

quote_for_shell = '$(subst ','\'',$1)'
remember = $(shell mkdir -p $(OUT); text=$(call quote_for_shell,$2); \
    [ "$$text" = "$$(cat $(OUT)/$1 2>/dev/null)" ] || printf %s "$$text" > $(OUT)/$1)$(OUT)/$1
SETTINGS := $(call remember,settings,$(call sized,full,quick,tiny) $(DATA))

.PHONY: page
page: $(OUT)/index.html

include $(sort $(wildcard $(HERE)/*.mk))

format_section = --section $(call quote_for_shell,$($1.title)) \
    $(call quote_for_shell,$($1.text)) $($1.files)
PAGE_ARGUMENTS := $(foreach name,$(SECTIONS),$(call format_section,$(name)))

$(OUT)/index.html: $(HERE)/page.py $(call remember,sections,$(PAGE_ARGUMENTS)) \
    $(foreach name,$(SECTIONS),$($(name).files))
	@$(RUN_PYTHON) $< $@ $(PAGE_ARGUMENTS)
