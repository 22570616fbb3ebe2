#!/bin/sh
# Trains the codec and the prior that ship in the package. Usage: default-codec.sh DATA WORK
# DATA holds train/ and flowers/. The results are WORK/codec.zarr and WORK/prior.zarr; running again
# resumes.
set -eu
examples_directory=$(cd "$(dirname "$0")" && pwd)
data_directory=$(cd "$1" && pwd)
mkdir -p "$2" && cd "$2"
ln -sfn "$data_directory" data

cliste synth text --count 200 --seed 1 -o text.zarr
cliste synth text --count 70 --seed 2 --over data/train/flickr -o captions.zarr
cliste synth plain --count 50 --seed 3 -o flat.zarr
cliste synth plain --count 50 --seed 4 --darken data/train/flickr -o dark.zarr
cliste train data/train data/flowers text.zarr captions.zarr flat.zarr dark.zarr \
    --steps "${STEPS:-32000}" --seed 0 -o start.zarr
python "$examples_directory/packing/train.py" data start.zarr . --steps "${STEPS:-18400}"
