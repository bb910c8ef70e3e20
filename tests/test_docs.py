"""The commands and snippets of the manual, run as they stand, with a video for the camera."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgeosr.cli.main import build_parser, main
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.pipeline.settings import Settings
from tests.helpers import make_blobs, make_jittered_frames, write_video
from tests.tiles import FORMAT_1, copy_tile_bundle, make_tiles, write_tile_dataset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need hardware, a broker, a dataset or the user's model, or never end. They are only parsed.
PARSE_ONLY = re.compile(
    r"--mqtt|--console|picamera|nvargus|build|--weights|\.onnx|--epochs 300|screws"
)
# Replacements for the hardware and the state that a page assumes.
SUBSTITUTIONS = {
    "learn --source 0": "learn --source empty.avi",
    "0 --inbox": "unknown.avi --inbox",
    "--source 0": "--source item.avi",
    "--size 1280x720 --fps 30": "",
    "run --region": "run --source item.avi --region",
    "register 12": "register 1 --yes",
    "rename kiwi": "rename green",
    "remove lime": "remove red",
    "train photos": "train photos --backbone lenet5 --size 16",
    "Source(0,": "Source('item.avi',",
    "epochs=5": "backbone='lenet5', size=16",
}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [match[1] for line in lines if (match := re.match(r"(?:\S*/)?edgeosr (.*)", line))]


def apply_substitutions(text):
    for documented, substitute in SUBSTITUTIONS.items():
        text = text.replace(documented, substitute)
    return text


def parametrize_pages(predicate):
    return pytest.mark.parametrize(
        "page", list(filter(predicate, PAGES)), ids=lambda page: page.name
    )


@pytest.fixture
def docs_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    for seed, name in enumerate(("photos", "test-photos", "new", "site")):
        write_tile_dataset(tmp_path / name, ["red", "green"], 12, seed=seed + 1)
    copy_tile_bundle(tmp_path).rename("photos.bundle")
    copy_tile_bundle(tmp_path / "elsewhere").rename("elsewhere/new.bundle")
    shutil.copytree(FORMAT_1 / "run", "old.run")
    save_images(make_tiles("purple", 5), Path("mango"))
    Path("one.jpg").write_bytes(encode_image(make_tiles("red", 1)[0], ".jpg"))
    write_video(Path("item.avi"), make_jittered_frames(make_tiles("cyan", 1)[0], 20))
    write_video(Path("unknown.avi"), make_jittered_frames(make_tiles("red", 1)[0] // 8, 20))
    write_video(Path("empty.avi"), make_tiles("bare", 5))


@pytest.mark.slow
@parametrize_pages(find_commands)
def test_commands(page, docs_directory):
    if find_commands(page)[0].startswith("train"):
        shutil.rmtree("photos.bundle")
    for line in find_commands(page):
        assert "command" in build_parser().parse_args(shlex.split(line, comments=True))
        if not PARSE_ONLY.search(line):
            line = apply_substitutions(line).replace("update new.", "update elsewhere/new.")
            assert main(shlex.split(line, comments=True)) == 0, line


@pytest.mark.slow
@parametrize_pages(lambda page: find_code_blocks(page, "python"))
def test_snippets(page, docs_directory):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer1 = torch.nn.Sequential(
                torch.nn.ModuleDict({"conv1": torch.nn.Conv2d(3, 8, 2)})
            )

        def forward(self, images):
            features = self.layer1[0].conv1(images).flatten(1)
            return features, features[:, :10]

    if page.name == "standalone.md":
        main(shlex.split(find_commands(page)[0]))
    if page.name == "own-model.md":
        for seed, split in enumerate(("train", "val")):
            write_tile_dataset(Path("photos", split), ["red", "green"], 12, seed)
    layers = torch.nn.AvgPool2d(112), torch.nn.Flatten(), torch.nn.Linear(12, 2)
    features, labels = make_blobs(3, 8)
    variables = {
        "frame": make_tiles("red", 1)[0],
        "frames": make_tiles("purple", 4),
        "new_features": features,
    }
    variables |= {"features": features, "labels": labels, "module": torch.nn.Sequential(*layers)}
    if page.name == "losses.md":
        variables |= {"model": Model(), "images": torch.rand(4, 3, 9, 9), "labels": torch.arange(4)}
        variables |= {"device": "cpu", "cross_entropy": torch.nn.functional.cross_entropy}
    for snippet in find_code_blocks(page, "python"):
        exec(apply_substitutions(snippet), namespace := variables.copy())
        assert not np.isnan(float(namespace.get("loss", torch.zeros(())).detach()))


def test_settings_file(tmp_path, monkeypatch):
    [text] = find_code_blocks(ROOT / "docs/events.md", "toml")
    for name in re.findall(r'_env = "(\w+)"', text):
        monkeypatch.setenv(name, "secret")
    (tmp_path / "line.toml").write_text(text)
    assert [source.name for source in Settings.read(tmp_path / "line.toml").sources] == [
        "belt",
        "shelf",
    ]


@parametrize_pages(Path.exists)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
