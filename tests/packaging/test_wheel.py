"""The source distribution, the wheel that it builds, and the main job from that wheel in a new environment."""

import email
import sys
import zipfile
from pathlib import Path

import numpy
import pip
import pytest
from outside import CHECKOUT, REUSE_OBJECTS, run

MAIN_JOB = """
import heddle, numpy, sys
assert heddle.__file__.startswith(sys.prefix), heddle.__file__
a, b = numpy.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype("float16")
assert (heddle.matmul(a, b) == a.astype(float) @ b.astype(float)).all()
print(heddle.get_include())
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The back end is called as pip would call it, but with the build requirements that are here already."""
    folder = tmp_path_factory.mktemp("wheel")
    backend = "import sys, scikit_build_core.build as backend; backend."
    run(sys.executable, "-c", backend + "build_sdist(sys.argv[1])", folder, cwd=CHECKOUT)
    (sources,) = folder.glob("*.tar.gz")
    run("tar", "-xf", sources, cwd=folder)
    unpacked = folder / sources.name.removesuffix(".tar.gz")
    run(sys.executable, "-c", backend + "build_wheel('..', {'cmake.args': sys.argv[1]})", REUSE_OBJECTS, cwd=unpacked)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_one_binary_and_pins_nothing(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = email.message_from_bytes(archive.read(next(name for name in names if name.endswith("/METADATA"))))
        assert len([entry for entry in archive.infolist() if entry.file_size > 2**20]) == 1
    assert {"heddle/py.typed", "heddle/_core.pyi", "heddle/include/heddle/tile.cuh"} <= set(names)
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    assert metadata["Name"] == "heddle-gpu"
    assert not [line for line in metadata.get_all("Requires-Dist") if "torch" in line or "==" in line.split(";")[0]]


def test_the_main_job_runs_from_the_wheel(wheel, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, heddle = tmp_path / "env/bin/python", tmp_path / "env/bin/heddle"
    run(python, Path(pip.__file__).parent, "install", "--no-index", "--no-deps", wheel, PYTHONPATH="")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)

    outside = {"cwd": tmp_path, "PYTHONPATH": ""}
    assert (Path(run(python, "-c", MAIN_JOB, **outside).strip()) / "heddle/gemm.hpp").is_file()
    assert "correct" in run(heddle, "gemm", "64x64x64", "--type", "f16", "--device", "emulator", **outside)
    (tmp_path / "race.cu").write_text("""
        __device__ int x; __global__ void race() { x = threadIdx.x; }
        int main() { race<<<1, 64>>>(); return cudaDeviceSynchronize(); }""")
    assert "race.cu:2: race" in run(heddle, "check", "race.cu", succeeds=False, **outside)

    libraries = run("readelf", "--dynamic", next(site.glob("heddle/_core*.so")))
    assert not [name for name in ("torch", "cuda", "nvrtc", "fmt", "PATH") if name in libraries]
