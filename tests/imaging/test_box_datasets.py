import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgeosr import InputError
from edgeosr.imaging.box_datasets import LabeledBox, convert_to_pixels, read_box_dataset
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, TRAIN_SPLITS

BOX = (0.1, 0.2, 0.5, 0.8)
YOLO = "1 0.3 0.5 0.4 0.6\n"
NAMES = "bolt\nnut\n"
VOC = (
    "<annotation><filename>old.jpg</filename><size><width>100</width><height>50</height></size>"
    "<object><name>nut</name><bndbox><xmin>10</xmin><ymin>10</ymin><xmax>50</xmax><ymax>40</ymax>"
    "</bndbox></object></annotation>"
)


def build_coco(file_name="a.jpg", **fields):
    annotation = {"image_id": 0, "category_id": 7, "bbox": [10, 10, 40, 30]} | fields
    images = [{"id": 0, "file_name": file_name, "width": 100, "height": 50}]
    categories = [{"id": 0, "name": "parts"}, {"id": 7, "name": "nut"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [annotation]})


def write_files(root, files):
    """Write each text of `files`, and a 100x50 image for each None."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (100, 50), "gray").save(root / name)
        else:
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def assert_single_box(dataset, path, box=BOX):
    assert list(dataset) == [path]
    (item,) = dataset[path]
    assert (item.label, item.box) == ("nut", pytest.approx(box))


# The first image of each layout is the train split, and the last one is the evaluation split.
LAYOUTS = {
    "roboflow-yolo": {
        "train/images/a.jpg": None,
        "valid/images/a.jpg": None,
        "train/labels/a.txt": YOLO,
        "valid/labels/a.txt": YOLO,
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "nc: 2\nnames: ['bolt', 'nut']",
    },
    "ultralytics": {
        "images/day1/a.jpg": None,
        "images/day2/a.jpg": None,
        "labels/day1/a.txt": "1 0.1 0.2 0.5 0.3 0.4 0.8",
        "labels/day2/a.txt": f"\ufeff{YOLO}\r\n{YOLO}",
        "parts.yaml": "path: /other\ntrain: [images/day1]\nval: C:\\parts\\images\\day2\ntest:\n"
        "names:\n  0: no\n  1: nut",
    },
    "cvat-ultralytics": {
        "images/train/a.jpg": None,
        "images/val/a.jpg": None,
        "labels/train/a.txt": YOLO,
        "labels/val/a.txt": YOLO,
        "train.txt": "data/images/train/a.jpg\n",
        "data.yaml": "path: .\ntrain: train.txt\nnames: {0: bolt, 1: nut}",
    },
    "cvat-yolo": {
        "obj_train_data/a.jpg": None,
        "obj_train_data/a.txt": YOLO,
        "obj.names": NAMES,
        "train.txt": "data/obj_train_data/a.jpg",
    },
    "label-studio-yolo": {"images/a.jpg": None, "labels/a.txt": YOLO, "classes.txt": NAMES},
    "labelimg-yolo": {"a.JPG": None, "a.txt": YOLO, "Classes.TXT": NAMES},
    "roboflow-coco": {
        "train/a.jpg": None,
        "test/a.jpg": None,
        "train/_annotations.coco.json": build_coco(),
        "test/_annotations.coco.json": build_coco(bbox=[], segmentation=[[10, 10, 50, 20, 20, 40]]),
    },
    "roboflow-coco-one-split": {"train/a.jpg": None, "train/_annotations.coco.json": build_coco()},
    "cvat-coco": {
        "images/Train/a.jpg": None,
        "images/Validation/a.jpg": None,
        "annotations/instances_Train.json": build_coco(iscrowd=1, attributes={}),
        "annotations/instances_Validation.json": build_coco(
            bbox=[15, 5, 30, 40], attributes={"rotation": 90}
        ),
    },
    "label-studio-coco": {"images/a.jpg": None, "result.json": build_coco("..\\upload\\1\\a.jpg")},
    "roboflow-voc": {
        "train/a.jpg": None,
        "valid/a.jpg": None,
        "train/a.xml": VOC,
        "valid/a.xml": VOC,
    },
    "cvat-voc": {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "Annotations/a.xml": VOC,
        "Annotations/b.xml": VOC,
        "ImageSets/Main/train.txt": "a\n",
        "ImageSets/Main/val.txt": "b\n",
    },
    "labelimg-voc": {"a.png": None, "a.xml": VOC.replace(">100<", ">0<")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_export_layouts(tmp_path, layout):
    write_files(tmp_path, LAYOUTS[layout])
    images = [tmp_path / name for name, text in LAYOUTS[layout].items() if text is None]
    assert_single_box(read_box_dataset(tmp_path, TRAIN_SPLITS), images[0])
    assert_single_box(read_box_dataset(tmp_path, EVAL_SPLITS), images[-1])


def test_enclosing_directory_is_not_a_split(tmp_path):
    write_files(tmp_path / "bolt-test", LAYOUTS["roboflow-yolo"])
    dataset = read_box_dataset(tmp_path, TRAIN_SPLITS)
    assert_single_box(dataset, tmp_path / "bolt-test/train/images/a.jpg")


def test_split_directory_uses_class_names_of_parent(tmp_path):
    write_files(tmp_path, LAYOUTS["roboflow-yolo"])
    dataset = read_box_dataset(tmp_path / "train", EVAL_SPLITS)
    assert_single_box(dataset, tmp_path / "train/images/a.jpg")


@pytest.mark.parametrize(
    ("names_file", "expected_stems", "warning"),
    [
        ({"data.yaml": "names: [bolt, nut]"}, "abc", "Assuming no items in 1 image"),
        ({"classes.txt": NAMES}, "ab", "Skipped: 1 image without annotations"),
    ],
)
def test_images_without_boxes(tmp_path, caplog, names_file, expected_stems, warning):
    files = {"a.jpg": None, "b.jpg": None, "c.jpg": None, "a.txt": YOLO, "b.txt": ""}
    dataset = read_box_dataset(write_files(tmp_path, files | names_file), TRAIN_SPLITS)
    assert [path.stem for path in dataset] == list(expected_stems)
    assert sum(map(len, dataset.values())) == 1
    assert warning in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"bolt/a.jpg": None, "nut/a.jpg": None},
        {"bolt/a.jpg": None, "bolt/a.txt": "taken on Monday", "settings.json": "{"},
        {"bolt/a.jpg": None, "nut/b.jpg": None, "nut/b.xml": VOC},
        {"train/images/a.jpg": None, "train/labels/.keep": ""},
    ],
)
def test_other_layouts_are_not_box_datasets(tmp_path, files):
    assert read_box_dataset(write_files(tmp_path, files), TRAIN_SPLITS) is None


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.txt": YOLO}, "no file names their classes"),
        ({"a.txt": YOLO + "2 .5 .5 .1 .1", "classes.txt": NAMES}, "a.txt, line 2: class 2"),
        ({"a.txt": "1 30 25 40 30", "classes.txt": NAMES}, "line 1: the box lies outside"),
        ({"a.txt": "1 .5 .5 .1 .1 .9", "classes.txt": NAMES}, "line 1: expected 5 values"),
        ({"a.txt": "1 0,5 0,5 0,1 0,1", "classes.txt": NAMES}, "'0,5' is not a number"),
        ({"a.txt": YOLO + "1 .5 .5 nan .1", "classes.txt": NAMES}, "line 2: 'nan'"),
        ({"a.txt": "1 .5 .5 0 .1", "classes.txt": NAMES}, "no positive width"),
        ({"a.txt": YOLO.encode("utf-16"), "classes.txt": NAMES}, "line 1: not UTF-8"),
        ({"a.txt": YOLO, "classes.txt": "bolt\n\nnut"}, "classes.txt, line 2: an empty line"),
        ({"a.txt": YOLO, "data.yaml": "nc: 2\nnames: a: b"}, "data.yaml, line 2"),
        ({"a.txt": YOLO, "data.yaml": "nc: 3\nnames: [a, b]"}, "nc is 3"),
        ({"a.txt": YOLO, "data.yaml": "names: [a, b]", "obj.names": NAMES}, "different classes"),
        ({"a.txt": YOLO, "a.png": None}, "matches both"),
        ({"a.txt": YOLO, "a.xml": VOC}, "Keep only one format"),
        ({"a.xml": VOC[:-3]}, "a.xml is not valid XML.*line 1"),
        ({"a.xml": VOC.replace("xmax", "right")}, "<object> 1: <bndbox> lacks <xmax>"),
        ({"a.xml": VOC.replace(">100<", ">60<")}, "annotated size is 60x50"),
        ({"x.json": build_coco()[:-1]}, "not valid JSON.*line 1"),
        ({"x.json": build_coco(category_id=3)}, r"annotations\[0\]: category_id 3"),
        ({"x.json": build_coco(bbox=BOX)}, "Write it in pixels"),
        ({"x.json": build_coco(), "y.json": build_coco(bbox=[1, 1, 9, 9])}, "different boxes"),
    ],
)
def test_invalid_annotations_are_located(tmp_path, files, expected):
    with pytest.raises(InputError, match=expected):
        read_box_dataset(write_files(tmp_path, {"a.jpg": None} | files), TRAIN_SPLITS)


@pytest.mark.parametrize("prefix", ["..", "{}"])
@pytest.mark.parametrize("name", ["x.json", "data.yaml", "train.txt"])
def test_paths_in_annotations_stay_inside_dataset(tmp_path, prefix, name):
    outside = f"{prefix.format(tmp_path)}/outside"
    files = {"outside/b.jpg": None, "outside/b.txt": YOLO, "data/a.jpg": None}
    files |= {
        "x.json": {"data/x.json": build_coco(f"{outside}/b.jpg")},
        "data.yaml": {"data/data.yaml": f"train: {outside}\nnames: [a, b]", "data/a.txt": YOLO},
        "train.txt": {"data/train.txt": f"{outside}/b.jpg", "data/a.txt": YOLO},
    }[name]
    with pytest.raises(InputError, match=r"no box for any|matches no images|is not an image in"):
        read_box_dataset(write_files(tmp_path, files) / "data", TRAIN_SPLITS)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_stored_pixels_follow_exif_orientation(tmp_path, orientation):
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, (10, 5, 50, 40))
    exif[0x0112] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    write_files(tmp_path, {"x.json": build_coco("a.png", bbox=[10, 5, 40, 35])})
    with Image.open(tmp_path / "a.png") as stored_image:
        expected = np.divide(ImageOps.exif_transpose(stored_image).getbbox(), [50, 100, 50, 100])
    assert_single_box(read_box_dataset(tmp_path, TRAIN_SPLITS), tmp_path / "a.png", expected)


def test_pixel_boxes_cover_at_least_one_pixel():
    items = [LabeledBox("nut", BOX), LabeledBox("nut", (0.999, 0, 1, 0.001))]
    assert convert_to_pixels(items, (50, 100, 3)).tolist() == [[10, 10, 50, 40], [99, 0, 100, 1]]
    assert convert_to_pixels([], (50, 100, 3)).shape == (0, 4)
