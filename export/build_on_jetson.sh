#!/usr/bin/env bash
# On a Jetson or another machine with TensorRT: check the set-up, build the plan and verify it.
# Usage: build_on_jetson.sh BUNDLE [IMAGES...]
set -euo pipefail

edgeosr doctor
edgeosr build --bundle "$1"
edgeosr verify "${@:2}" --bundle "$1" --backend tensorrt
