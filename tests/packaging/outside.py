"""What the tests of packaging share. CTest sets the variables."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
BUILD = Path(os.environ["BUILD"])
CMAKE = Path(os.environ["CMAKE"])
NVCC = Path(os.environ["NVCC"])
REUSE_OBJECTS = f"-DCMAKE_CXX_COMPILER_LAUNCHER={HERE / 'reuse-object'}"


def run(*words, cwd=None, succeeds=True, **variables):
    """Gives all that the program prints. The toolkit is named, since a checkout's own is not found from outside."""
    environment = {**os.environ, "CUDA_HOME": str(NVCC.parents[1]), **{k: str(v) for k, v in variables.items()}}
    done = subprocess.run(words, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout
