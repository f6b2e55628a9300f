"""A CMake project that uses heddle from the CPack archive or through FetchContent, and the pinned downloads."""

import hashlib
import shutil
from pathlib import Path

import pytest
from outside import BUILD, CHECKOUT, CMAKE, HERE, NVCC, REUSE_OBJECTS, run

ON_THE_MOCK = {"HEDDLE_DRIVER": BUILD / "tests/runtime/libheddle_mock_gpu.so", "HEDDLE_NVRTC_OPTIONS": "-lineinfo"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The archive, unpacked somewhere that the build knew nothing of."""
    folder = tmp_path_factory.mktemp("an archive")
    run(CMAKE.with_name("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", folder / "packed")
    (archive,) = folder.glob("packed/heddle-*.tar.gz")
    run("tar", "-xf", archive, cwd=folder)
    shutil.rmtree(folder / "packed")
    return folder / archive.name.removesuffix(".tar.gz")


def configure(folder, *flags):
    source = shutil.copytree(HERE / "consumer", folder / "consumer", dirs_exist_ok=True)
    run(CMAKE, "-G", "Ninja", "-S", source, "-B", folder / "build", *flags)
    return folder / "build"


def test_an_installed_heddle_multiplies(prefix, tmp_path):
    assert run(prefix / "bin/heddle", "eval", "size((4,6))") == "24\n"
    assert any(prefix.rglob("libheddle_cudart.so"))
    assert not any(str(CHECKOUT) in file.read_text() for file in prefix.rglob("*.cmake"))
    build = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(CMAKE, "--build", build)
    assert run(build / "caller", **ON_THE_MOCK) == "0 wrong\n"


@pytest.mark.parametrize(("asked", "found"), [("0.1", 1), ("0.1.0", 1), ("0.2", 1), ("0.2.0 EXACT", 1), ("0.3", 0)])
def test_a_project_that_asks_for_an_earlier_release_gets_this_one(asked, found, prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user LANGUAGES NONE)
        find_package(heddle {asked} QUIET PATHS "{next(prefix.rglob("heddle-config.cmake")).parent}" NO_DEFAULT_PATH)
        message(STATUS "found ${{heddle_FOUND}} of ${{heddle_CONSIDERED_VERSIONS}}.")""")
    version = run(prefix / "bin/heddle", "--version").split()[1]
    assert f"found {found} of {version}." in run(CMAKE, "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build")


def test_a_subproject_multiplies_and_builds_nothing_else(tmp_path):
    unwanted = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "CLI11", "nlohmann_json", "Python")]
    build = configure(tmp_path, f"-DHEDDLE_SOURCE={CHECKOUT}", REUSE_OBJECTS, *unwanted)
    run(CMAKE, "--build", build)
    assert run(build / "caller", **ON_THE_MOCK) == "0 wrong\n"
    assert {folder.name for folder in build.glob("_deps/heddle-build/src/*")} == {"ops", "runtime"}
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    run(CMAKE, "--install", build, "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()


@pytest.mark.skipif(".deps" in NVCC.parts, reason="CMake's CUDA language needs a whole toolkit, and this is a wheel")
def test_a_kernel_needs_the_headers_alone_and_is_told_of_the_a(prefix, tmp_path):
    flags = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CUDA_COMPILER={NVCC}"
    build = configure(tmp_path, *flags, "-DCMAKE_CUDA_ARCHITECTURES=90")
    log = run(CMAKE, "--build", build, "--target", "author", succeeds=False)
    (line,) = [line for line in log.splitlines() if "error:" in line]
    assert "-gencode arch=compute_90a,code=sm_90a" in line
    configure(tmp_path, "-DCMAKE_CUDA_ARCHITECTURES=90a-real")
    run(CMAKE, "--build", build, "--target", "author")

    configure(tmp_path, "-DCMAKE_CUDA_ARCHITECTURES=90")
    run(CMAKE, "--build", build, "--target", "racy")
    run(CMAKE.with_name("ctest"), "--test-dir", build, "-R", "racy_small", "--no-tests=error")
    log = run(CMAKE.with_name("ctest"), "--test-dir", build, "-R", "racy_large", "--output-on-failure", succeeds=False)
    assert "racy.cu:4: race" in log


def test_a_missing_dependency_is_downloaded_and_checked(tmp_path):
    (tmp_path / "part-1/include").mkdir(parents=True)
    (tmp_path / "part-1/include/part.h").write_text("// A header.\n")
    archive = Path(shutil.make_archive(tmp_path / "part-1", "gztar", tmp_path, "part-1"))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user LANGUAGES NONE)
        include("{CHECKOUT}/cmake/Dependencies.cmake")
        set(heddle_pin_part part::part "" 1 libpart-dev part-1 file:///nonexistent {digest})
        heddle_require(part)
        get_target_property(folder part::part INTERFACE_INCLUDE_DIRECTORIES)
        file(READ ${{folder}}/part.h header)
        message(STATUS "${{header}}")""")

    def attempt(build, succeeds):
        words = CMAKE, "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / build
        return " ".join(run(*words, succeeds=succeeds, HEDDLE_MIRROR=tmp_path).split())

    assert "// A header." in attempt("good", True)
    archive.write_bytes(archive.read_bytes() + b"\0")
    assert f"but should have {digest}" in attempt("bad", False)
    assert not list(tmp_path.glob("bad/**/part.h"))
