"""The peer: a ResNet-18 fine-tuned in a plain PyTorch loop, with pytorch-ood's detectors."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import timm
import torch
from pytorch_ood import detector
from safetensors.torch import save_file
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import default_loader

from edgeosr.openset.metrics import compute_metrics
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.predictions import Predictions
from edgeosr.progress import show_progress
from edgeosr.train.hub import create_pretrained_model
from papers.experiment import Scores
from recognition.sets import Trial

_BACKBONE, _SIZE, _EPOCHS, _BATCH_SIZE = "resnet18.a1_in1k", 160, 10, 32
_TO_INPUT = [
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]


def measure_peer(trial: Trial, weights: Path) -> Scores:
    """Train the peer, keep its weights for the speed benchmark, and test it."""
    dataset = ImageFolder(trial.train)
    network = train_plain_network(_BACKBONE, trial.train, _SIZE, _EPOCHS)
    save_file({name: value.contiguous() for name, value in network.state_dict().items()}, weights)
    training_data, test_outputs = (
        _infer_paths(network, [x for x, _ in dataset.samples]),
        _infer_paths(network, trial.test),
    )
    nearest = np.array(dataset.classes, dtype=object)[test_outputs.logits.argmax(axis=1)]
    return evaluate_best_detector(
        training_data.features, np.array(dataset.targets), test_outputs, nearest, trial
    )


def train_plain_network(backbone: str, data: Path, size: int, epochs: int) -> torch.nn.Module:
    """Train with AdamW, a one-cycle schedule up to 1e-3, random crops and flips."""
    torch.manual_seed(0)
    augmentations = [
        transforms.RandomResizedCrop(size, (0.35, 1)),
        transforms.RandomHorizontalFlip(),
    ]
    dataset = ImageFolder(data, transforms.Compose([*augmentations, *_TO_INPUT]))
    loader = DataLoader(dataset, _BATCH_SIZE, shuffle=True, drop_last=len(dataset) > _BATCH_SIZE)
    network = create_pretrained_model(backbone, num_classes=len(dataset.classes))
    optimizer = torch.optim.AdamW(network.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-3, total_steps=epochs * len(loader)
    )
    for epoch in range(epochs):
        for images, labels in show_progress(loader, f"Peer, epoch {epoch + 1}", len(loader)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
            scheduler.step()
    return network.eval()


def evaluate_best_detector(
    features: np.ndarray,
    labels: np.ndarray,
    test_outputs: ModelOutputs,
    nearest: np.ndarray,
    trial: Trial,
) -> Scores:
    """Return each metric's maximum over the detectors on the test set, which favors the peer.

    Macro-F1 is computed at an actual false-reject rate of 5%.
    """
    training_data = torch.from_numpy(features), torch.from_numpy(labels)
    test_features, logits = map(torch.from_numpy, test_outputs)
    knn_detectors = [detector.KNN(None, k=k) for k in (1, 5, 50) if k <= len(labels)]
    logit_detectors = detector.MaxSoftmax, detector.MaxLogit, detector.EnergyBased, detector.GEN
    scores = [detector_class(None).predict_logits(logits) for detector_class in logit_detectors] + [
        candidate.fit_features(*training_data).predict_features(test_features)
        for candidate in (detector.Mahalanobis(None), detector.RMD(None), *knn_detectors)
    ]
    true_labels = list(trial.test.values())
    known = np.array([label is not None for label in true_labels])
    metrics = [
        compute_metrics(true_labels, Predictions(nearest, score, np.quantile(score[known], 0.95)))
        for score in (
            candidate.double().numpy() for candidate in scores if candidate.isfinite().all()
        )
    ]
    return {
        "AUROC": max(candidate.auroc for candidate in metrics),
        "macro-F1": max(candidate.macro_f1 for candidate in metrics),
        "accuracy": metrics[0].closed_set_accuracy,
    }


@torch.no_grad()
def _infer_paths(network: torch.nn.Module, paths: Iterable[Path]) -> ModelOutputs:
    resize_steps = [transforms.Resize(_SIZE), transforms.CenterCrop(_SIZE)]
    transform, paths = transforms.Compose([*resize_steps, *_TO_INPUT]), list(paths)
    batches = (paths[start : start + _BATCH_SIZE] for start in range(0, len(paths), _BATCH_SIZE))
    images = (torch.stack([transform(default_loader(str(x))) for x in batch]) for batch in batches)
    features = torch.cat([network.forward_head(network.forward_features(x), True) for x in images])
    return ModelOutputs(features.numpy(), network.get_classifier()(features).numpy())
