#!/bin/bash
# Three steps, each saved in two halves with a pause between. $1 is how: trainer or in-place.
echo "start $(date +%s.%N)" >> "$SCRATCH/journal"
cd "$MAYFLY_CHECKPOINT_DIR" || exit
step=0
for first in $(find . -name first | sort); do
  step=$(cat "$first")
  if [ -z "$step" ] || [ "$step" != "$(cat "${first%first}second")" ]; then
    echo torn >> "$SCRATCH/journal"
  fi
done
while [ $((++step)) -le 3 ]; do
  folder=.
  if [ "$1" = trainer ]; then folder=checkpoint-$step; fi
  mkdir -p $folder
  echo $step > $folder/first
  sleep 0.3
  echo $step > $folder/second
  if [ "$1" = trainer ]; then echo '{}' > $folder/trainer_state.json; else sleep 0.8; fi
  rm -rf checkpoint-$((step - 2))
  echo "step $step" > "$SCRATCH/epoch" && mv "$SCRATCH/epoch" "$MAYFLY_OUTPUT_DIR/epoch-$step"
  sleep 1.1
done
seq 50000 > "$MAYFLY_OUTPUT_DIR/final"
echo finished >> "$SCRATCH/journal"
