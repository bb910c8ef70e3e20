"""Make any torch.nn.Module open-set. Put your own in place of the ResNet."""

import argparse
import logging
from pathlib import Path

from edgeosr.export.from_module import export_module
from edgeosr.train.hub import create_pretrained_model
from edgeosr.train.model_input import ModelInput

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="one subdirectory per class")
parser.add_argument("held_out", type=Path, help="images that the module was not trained on")
parser.add_argument("bundle", type=Path)
args = parser.parse_args()
logging.basicConfig(format="%(message)s")
logging.getLogger("edgeosr").setLevel(logging.INFO)

module = create_pretrained_model("resnet18.a1_in1k")
model_input = ModelInput(
    mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), channels="rgb", size=224, crop=0.95
)
export_module(module, args.images, args.bundle, model_input=model_input, held_out=args.held_out)
