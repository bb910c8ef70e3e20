"""Registration: adding images to a bundle's classes without training.

The modules, in call order:

1. `frames` validates the frames of one class and encodes them as crops.
2. `confirmation` computes the change in a transaction, and commits it or asks the caller first.
3. `user_data` embeds the crops, stores them and refits the classifier. Packs, model updates and
   the empty state enter here.
4. `duplicates` finds the stored images that the new ones repeat under another class.
5. `confusions` measures what the existing classes lose.
"""

from edgeosr.recognition.registration.confusions import Confusion, describe_confusions
from edgeosr.recognition.registration.frames import (
    Confirm,
    Registration,
    register_crops,
    register_frames,
)

__all__ = [
    "Confirm",
    "Confusion",
    "Registration",
    "describe_confusions",
    "register_crops",
    "register_frames",
]
