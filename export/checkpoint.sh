#!/usr/bin/env bash
# Make a timm or torchvision checkpoint open-set: as it is with 0 epochs, or fine-tuned further.
# Usage: checkpoint.sh CHECKPOINT BACKBONE TRAIN_IMAGES VALIDATION_IMAGES [EPOCHS]
set -euo pipefail

# Change --size and --preprocess to what the checkpoint was trained with.
edgeosr train "$3" --weights "$1" --backbone "$2" --held-out "$4" --epochs "${5:-0}" \
    --size 224 --preprocess imagenet
edgeosr export
edgeosr verify "$4"
