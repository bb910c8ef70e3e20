"""Each TensorRT and CUDA name in the source exists in the bindings of all supported versions."""

import ast
import json
import os
import platform
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

from edgeosr.engines import tensorrt
from tests.interpreters import find_python

# The source uses these variable names consistently, so its API usage can be found statically.
TENSORRT_PREFIXES = {
    "trt": "",
    "builder": "Builder.",
    "network": "INetworkDefinition.",
    "parser": "OnnxParser.",
    "config": "IBuilderConfig.",
    "tensor": "ITensor.",
    "profile": "IOptimizationProfile.",
    "runtime": "Runtime.",
    "cuda_engine": "ICudaEngine.",
    "context": "IExecutionContext.",
}
RTX_PREFIXES = {"rtx": "", "rtx_engine": "ICudaEngine.", "rtx_config": "IRuntimeConfig."}
# The bindings import without TensorRT itself if stub libraries define these functions.
STUB_LIBRARIES = ["nvinfer", "nvinfer_plugin", "nvonnxparser"]
STUB_SYMBOLS = [
    *(f"createInfer{kind}_INTERNAL" for kind in ("Builder", "Refitter", "Runtime")),
    *("createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL"),
    *("getPluginRegistry", "getBuilderPluginRegistry"),
    *("getNvOnnxParserVersion", "initLibNvInferPlugins"),
]
PRINT_MISSING_NAMES_SCRIPT = """
import functools, json, sys, tensorrt_bindings as trt
def resolve(name):
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), trt)
print(json.dumps([name for name in sys.argv[1:] if resolve(name) is None]))
"""


def find_used_names(prefixes):
    """Return the qualified API names that the source accesses on the variables in `prefixes`."""
    names = set()
    for path in Path(tensorrt.__path__[0]).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                variable, _, attribute_path = ast.unparse(node).partition(".")
                if variable in prefixes and "(" not in attribute_path:
                    names.add(prefixes[variable] + attribute_path)
    return names


@pytest.mark.slow
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("cc"),
    reason="needs x86-64 Linux and a C compiler",
)
@pytest.mark.parametrize(
    ("cuda_version", "version", "python_version"),
    [
        pytest.param(12, "10.3.0", "3.10", id="JetPack 6"),
        pytest.param(13, "10.13.3.9", "3.12", id="JetPack 7.1"),
        pytest.param(13, "10.16.1.11", "3.12", id="JetPack 7.2"),
        pytest.param(13, "11.4.0.106", "3.12", id="JetPack 7.2.2"),
        pytest.param(13, "11.4.0.106", "3.14", id="desktop"),
    ],
)
def test_tensorrt_names_exist(tmp_path, cuda_version, version, python_version):
    python = find_python(python_version)
    package = f"tensorrt-cu{cuda_version}-bindings=={version}"
    pip_argv = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        tmp_path,
    ]
    subprocess.run([*pip_argv, f"--python-version={python_version}", package], check=True)
    (tmp_path / "stub.c").write_text("".join(f"void {name}(void) {{}}\n" for name in STUB_SYMBOLS))
    for name in STUB_LIBRARIES:
        library = f"lib{name}.so.{version.partition('.')[0]}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "stub.c", "-o", library], cwd=tmp_path, check=True
        )
    names = find_used_names(TENSORRT_PREFIXES)
    assert {"IExecutionContext.execute_async_v3", "BuilderFlag.TF32"} < names
    library_path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    missing_names = subprocess.check_output(
        [python, "-c", PRINT_MISSING_NAMES_SCRIPT, *names, "Builder.no_such_method"],
        cwd=tmp_path,
        env=os.environ | {"LD_LIBRARY_PATH": library_path},
    )
    assert json.loads(missing_names) == ["Builder.no_such_method"]


@pytest.mark.parametrize(
    ("module", "prefixes"),
    [
        ("tensorrt_rtx", TENSORRT_PREFIXES | RTX_PREFIXES),
        ("cuda.bindings.runtime", {"cudart": ""}),
    ],
)
def test_installed_bindings_have_every_name(module, prefixes):
    bindings, names = pytest.importorskip(module), find_used_names(prefixes)
    assert len(names) > 15
    for name in names:
        assert reduce(getattr, name.split("."), bindings) is not None
