#!/usr/bin/env bash
# Make an ONNX classifier open-set. This needs no torch, so it also runs on the device.
# Usage: onnx_classifier.sh MODEL.onnx TRAIN_IMAGES VALIDATION_IMAGES
set -euo pipefail

# Change --preprocess to what the model was trained with.
edgeosr export "$1" --data "$2" --held-out "$3" --preprocess imagenet
edgeosr verify
