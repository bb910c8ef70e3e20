import json

import pytest

from edgeosr import InputError
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, TRAIN_SPLITS, list_labeled_images

IMAGES = [f"{index}.jpg" for index in range(4)]


def create_dataset(root, image_directories, files=()):
    for directory in image_directories:
        (root / directory).mkdir(parents=True, exist_ok=True)
        for name in IMAGES:
            (root / directory / name).touch()
    for name, text in dict(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def build_annotations(annotation_format, labels):
    """Return the annotation files that assign `labels` to the images in `batch`."""
    rows = list(enumerate(labels))

    def join_lines(header, template):
        return header + "".join(template.format(*row, 1 - row[1]) + "\n" for row in rows)

    def create_sidecars(name, template):
        return {name.format(index): template % label for index, label in rows}

    coco = {
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index, _ in rows],
        "annotations": [{"image_id": index, "category_id": label} for index, label in rows],
    }
    create_ml = [{"image": f"{i}.jpg", "annotations": [{"label": label}]} for i, label in rows]
    voc = "<annotation><object><name>%s</name></object></annotation>"
    return {
        "table": {"labels.csv": join_lines("image_id,label\n", "{}.jpg,{}")},
        "table-of-stems": {"meta.tsv": join_lines("id\tage\tdx\n", "{}\t50\t{}")},
        "one-hot": {"batch/_classes.csv": join_lines("filename, a, b\n", "{}.jpg, {}, {}")},
        "list": {"list.txt": join_lines("", "batch/{}.jpg {}")},
        "jsonl": {"batch/m.jsonl": join_lines("", '{{"file_name": "{}.jpg", "label": {}}}')},
        "coco": {"batch/_annotations.coco.json": json.dumps(coco)},
        "coco-directory": {"annotations/instances.json": json.dumps(coco)},
        "create-ml": {"batch/_annotations.json": json.dumps(create_ml)},
        "labelme": create_sidecars("batch/{}.json", '{"shapes": [{"label": "%s"}]}'),
        "voc": create_sidecars("batch/{}.xml", voc),
        "yolo": create_sidecars("batch/{}.txt", "%s 0.5 0.5 0.2 0.2\n"),
        "yolo-directory": create_sidecars("labels/{}.txt", "%s 0.5 0.5 0.2 0.2\n"),
    }[annotation_format]


@pytest.mark.parametrize("splits", [TRAIN_SPLITS, EVAL_SPLITS])
@pytest.mark.parametrize(
    ("directories", "files", "expected"),
    [
        (["train", "valid", "test"], {}, r"split directories \(test, train, valid\)"),
        (["Train", "Test", "previews"], {}, "split directories"),
        (["train", "test"], {"test/_classes.csv": "filename,a,b\n0.jpg,0,1"}, "_classes.csv"),
        (["train_images", "test_images"], {"train.csv": "id,label\n0.jpg,a"}, "train.csv"),
        (["train2017", "val2017"], {}, "split directories"),
        (["train/train", "test/test"], {}, "split directories"),
        (["seg_train/a", "seg_test/a"], {}, "split directories"),
        (["train/images", "test/images"], {"train/labels/a": "", "test/labels/a": ""}, "labels/"),
        (["images/train", "images/val"], {"labels/train/0.txt": ""}, "detection layout"),
        (["images"], {"train_list.txt": "images/0.jpg 0"}, "train_list.txt"),
        (["images", "masks"], {}, "image directory"),
        (["JPEGImages", "SegmentationClass"], {}, "image directory"),
        (["."], {"labels.csv": "id,label\n0.jpg,a"}, r"labels.csv \(label table\)"),
    ],
)
def test_structural_directories_are_not_classes(tmp_path, splits, directories, files, expected):
    with pytest.raises(InputError, match=f"{expected}.*(per|each) class"):
        list_labeled_images(create_dataset(tmp_path, directories, files), splits)


@pytest.mark.parametrize(
    "annotation_format",
    [
        *("table", "table-of-stems", "one-hot", "list", "jsonl", "coco", "coco-directory"),
        *("create-ml", "labelme", "voc", "yolo", "yolo-directory"),
    ],
)
def test_annotations_are_rejected_only_if_they_contradict_directories(tmp_path, annotation_format):
    create_dataset(tmp_path, ["batch"], build_annotations(annotation_format, [1, 1, 1, 1]))
    assert set(list_labeled_images(tmp_path, TRAIN_SPLITS).values()) == {"batch"}
    create_dataset(tmp_path, ["batch"], build_annotations(annotation_format, [0, 1, 0, 1]))
    with pytest.raises(InputError, match=r"batch is not a class directory.*per class"):
        list_labeled_images(tmp_path, TRAIN_SPLITS)


@pytest.mark.parametrize(
    "class_names",
    [
        ["train"],
        ["train", "bus"],
        ["train", "test", "bus", "car"],
        ["test_tube", "train_ticket"],
        ["labels", "masks"],
    ],
)
def test_classes_with_structural_names_and_notes_are_accepted(tmp_path, class_names):
    notes = {
        "notes.txt": "0.jpg is blurred\n1.jpg was taken again",
        "capture.csv": "file,exposure\n0.jpg,1\n1.jpg,2\n2.jpg,3\n3.jpg,4",
        "times.txt": "0.jpg 10.5\n1.jpg 11.0\n2.jpg 11.5\n3.jpg 12.0",
        "empty.csv": "",
        "settings.json": '{"images": 4}',
        f"{class_names[0]}/0.txt": "taken on Monday",
        f"{class_names[0]}/1.xml": "<unclosed",
    }
    images = list_labeled_images(create_dataset(tmp_path, class_names, notes), TRAIN_SPLITS)
    assert set(images.values()) == set(class_names)


def test_labeled_split_beside_unlabeled_split_is_used_only_for_training(tmp_path):
    create_dataset(tmp_path, ["train/a", "train/b", "test"])
    assert set(list_labeled_images(tmp_path, TRAIN_SPLITS).values()) == {"a", "b"}
    with pytest.raises(InputError, match="no test/ with class directories"):
        list_labeled_images(tmp_path, EVAL_SPLITS)
