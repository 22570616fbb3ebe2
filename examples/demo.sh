#!/bin/bash
# Stores photographs, finds the originals of edited copies, lists duplicates, and reads it all back.
# Usage: demo.sh WORK [PHOTOS]. Without PHOTOS, it uses scikit-image's sample pictures.
set -euo pipefail
work_directory=$1 photo_directory=${2:-$1/photos}
mkdir -p "$work_directory"
if [ -z "${2:-}" ]; then
    mkdir -p "$photo_directory"
    sample_directory=$(python -c 'import skimage.data; print(skimage.data.data_dir)')
    cp "$sample_directory"/{astronaut.png,chelsea.png,coffee.png,hubble_deep_field.jpg,ihc.png} \
        "$sample_directory"/{motorcycle_left.png,page.png,rocket.jpg} "$photo_directory"
    cliste synth cues "$sample_directory/coffee.png" --count 1 --edit thumbnail \
        --overwrite -o "$photo_directory/cup.jpg" > /dev/null
fi
rm -rf "$work_directory"/{memory.zarr,recalled}  # which may be of other photographs

print_heading() { printf '\n== %s\n' "$1"; }

print_heading "sync stores the pictures in a memory"
cliste sync "$photo_directory" -o "$work_directory/memory.zarr"

print_heading "cue-retrieve finds the originals of four edited copies"
cliste synth cues "$photo_directory" --count 4 --jpeg 80 --skip-bad \
    --edit screenshot --edit rotate+negative --edit enlarge+meme --edit perspective+noise \
    --overwrite -o "$work_directory/cues.zarr" > /dev/null
cliste cue-retrieve "$work_directory/cues.zarr" --memory "$work_directory/memory.zarr" |
    cut -f 1,2,4
cliste cue-retrieve -q "$work_directory/cues.zarr" --memory "$work_directory/memory.zarr" \
    --overwrite -o "$work_directory/hits.zarr" |
    cliste sheet --overwrite -o "$work_directory/found.png"

print_heading "copies lists the duplicates"
cliste copies "$work_directory/memory.zarr" --overwrite --html "$work_directory/copies.html" |
    cut -f 2-4

print_heading "encode, bind and readback store them at full size and get them back"
cliste encode "$photo_directory" --skip-bad --overwrite -o "$work_directory/latents.zarr" |
    cliste bind --overwrite -o "$work_directory/full.zarr" |
    cliste readback -o "$work_directory/recalled" |
    cliste score "$photo_directory" --skip-bad

print_heading "Look at found.png, copies.html and recalled/ in $work_directory"
