from types import SimpleNamespace

import pytest

from edgeosr.pipeline import diagnostics
from tests.helpers import parse_json_lines, run_edgeosr

pytestmark = pytest.mark.slow


def find_problems(root, topic):
    return [
        finding
        for finding in diagnostics.run_diagnostics(root)
        if finding.is_problem and finding.topic == topic
    ]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def installed_packages(monkeypatch):
    names = []

    def list_distributions():
        return [SimpleNamespace(name=name) for name in names]

    monkeypatch.setattr(diagnostics.metadata, "distributions", list_distributions)
    return names


def test_working_install_has_no_problem():
    findings = parse_json_lines(run_edgeosr("doctor", "--json"))
    assert {"Python", "OpenCV", "GPU", "TensorRT", "Camera"} < {
        finding["topic"] for finding in findings
    }
    assert "CPUExecutionProvider works" in [finding["found"] for finding in findings]


@pytest.mark.parametrize(
    ("topic", "packages"),
    [
        ("ONNX Runtime", ["onnxruntime", "onnxruntime_gpu"]),
        ("OpenCV", ["opencv-contrib-python", "opencv-python-headless"]),
    ],
)
def test_conflicting_packages_are_reported(installed_packages, tmp_path, topic, packages):
    installed_packages += packages
    [problem] = find_problems(tmp_path, topic)
    assert f"pip uninstall {' '.join(packages).replace('_', '-')}" in problem.remedy


def test_jetson_with_pip_opencv_and_csi_camera_gets_remedies(
    installed_packages, tmp_path, monkeypatch
):
    monkeypatch.setattr(diagnostics, "_has_gstreamer", lambda: False)
    installed_packages.append("opencv-python-headless")
    device_path = "sys/class/video4linux/video0"
    write_files(tmp_path, {"proc/device-tree/model": "NVIDIA Jetson Orin Nano\0"})
    write_files(
        tmp_path,
        {f"{device_path}/name": "vi-output, imx219 9-0010\n", f"{device_path}/index": "0\n"},
    )
    assert "--system-site-packages" in find_problems(tmp_path, "OpenCV")[0].remedy
    assert "nvarguscamerasrc" in find_problems(tmp_path, "Camera")[0].remedy


def test_camera_without_permission_gets_remedy(tmp_path):
    device_path = "sys/class/video4linux/video97"
    write_files(tmp_path, {f"{device_path}/name": "USB Camera\n", f"{device_path}/index": "0\n"})
    assert "usermod" in find_problems(tmp_path, "Camera")[0].remedy


def test_gpu_and_tensorrt_are_reported(fake_trt, tmp_path):
    summaries = [finding.summary for finding in diagnostics.run_diagnostics(tmp_path)]
    assert {"Orin, compute capability 8.7", "TensorRT 10.3.0"} < set(summaries)


def test_pi_camera_remedy_names_picamera(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "find_spec", lambda name: None)
    device_path = "sys/class/video4linux/video0"
    write_files(
        tmp_path, {f"{device_path}/name": "rp1-cfe-csi2_ch0\n", f"{device_path}/index": "0\n"}
    )
    assert "--source picamera" in find_problems(tmp_path, "Camera")[0].remedy
