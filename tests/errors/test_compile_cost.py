"""Records what nvcc takes over one whole kernel file, and holds its memory to a budget. Usage: NVCC SOURCE INCLUDE"""

import os
import sys
import tempfile

BUDGET_MIB = 512

nvcc, source, include = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    flags = ["-std=c++20", "-gencode=arch=compute_90a,code=sm_90a", f"-I{include}"]
    command = [nvcc, *flags, "-c", source, "-o", f"{folder}/kernel.o"]
    _, status, usage = os.wait4(os.posix_spawn(nvcc, command, os.environ), 0)
mebibytes = usage.ru_maxrss // 1024
print(f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds and {mebibytes} MiB, against a budget of {BUDGET_MIB} MiB")
sys.exit(status != 0 or mebibytes > BUDGET_MIB)
