"""The public surface of the command line: each option, the words that it takes, and the fields of each JSON result."""

import json
import re
import shutil
import tempfile

from program import ADDED_FILES, FILES, heddle

MMA = "--mma mma.m16n8k16.f32.f16.f16.f32"
COPY = "make_tiled_copy(Copy_Atom<UniversalCopy<uint64_t>,float>(),Layout<Shape<_8,_4>>(),Layout<Shape<_1,_2>>())"
# Between them, these print every field. A command that needs a GPU gets the mock.
CALLS = f"""
eval '(4,(2,3)):(2,(1,8))'
eval 'Sw<3,3,3>o(8,64):(64,1)'
eval 'size(4:1)'
eval --file expressions.txt
atom
atom mma.m16n8k16.f32.f16.f16.f32
atom SM90_64x96x16_F32BF16BF16_SS
atom ldmatrix.x4.trans
banks --op ldmatrix.x4 --stride 128
partition {MMA} --atoms 2x2x1 --operand A --tile 64x32 --thread 37
solve {MMA} --atoms 2x2x1 --operand A --tile 128x96 --global k
solve --mma mma.m16n8k32.s32.s8.s8.s32 --operand B --tile 64x32 --global n
solve --mma wgmma.m64n96k16.f32.f16.f16 --atoms 1x2x1 --operand B --tile 192x64 --global n --tma
solve --type f32 --tile 32x32 --access 'st.b32=(32,32):(32,1)' --access 'ld.b32=(32,32):(1,32)'
explain {MMA} --operand A --global k --layout '(64,64):(64,1)'
explain --mma SM80_16x8x32_S32S8S8S32_TN --operand B --instruction ldmatrix.x4.trans --layout '(32,32):(1,32)'
explain {MMA} --operand C --tile 64x64 --global row --direct
explain {MMA} --operand C --tile 16x8 --wanted '(32,4):(4,1)'
explain --copy '{COPY}' --layout '(16,16,2):(1,16,256)'
explain --mma 'make_tiled_mma(SM80_16x8x8_F32TF32TF32F32_TN())' --operand C --tile 16x32 --global row --direct
draw '(4,2):(1,4)'
draw '(4,2):(1,4)' -o picture.svg
gemm 16x16x64 --plan 16x16,ampere --device emulator -o d.npy
gemm 16x16x64 --plan 16x16,ampere --device gpu
gemm 16x4096x14336 --explain
gemm 64x64x64 --epilogue 'relu(acc + b)' --input b=1x64 --explain
chain 16x16x16x16 --plan 16x16,ampere,warps=1x1 --device emulator -o y.npy
chain 16x16x16x16 --plan 16x16,ampere,warps=1x1 --device gpu
chain 262144x64x256x64 --activation relu --explain
conv 1x4x4x16 16x1x1x16 --plan 16x16,ampere --device emulator -o y.npy
conv 1x4x4x16 16x1x1x16 --plan 16x16,ampere --device gpu
conv 2x16x16x64 64x3x3x64 --explain
grouped 8x16x16 --groups 3 --kernel ampere --device emulator -o d.npy
grouped 8x16x16 --groups 3 --kernel ampere --device gpu
grouped 4096x512x512 --groups 8 --explain
moe 8x16x16 --experts 3 --top 2 --kernel ampere --device emulator -o y.npy
moe 8x16x16 --experts 3 --top 2 --kernel ampere --device gpu
moe 512x512x256 --experts 8 --top 2 --explain
quantized 8x16x32 --kernel ampere --device emulator -o d.npy
quantized 8x16x32 --kernel ampere --device gpu
quantized 16x512x512 --explain
attention 1x1x1x72 --page-size 8 --device emulator
attention 1x1x16x64 --explain
bench suite.tsv --list
bench suite.tsv --kernel ampere --quick
bench 16x16x64 --kernel ampere --sustained
tune 16x16x64 --kernel ampere --candidates 1 -o new.tsv
tune chain 16x16x16x16 --kernel ampere --candidates 1 -o new.tsv
tune conv 1x4x4x16 16x1x1x16 --kernel ampere --candidates 1 -o new.tsv
tune grouped 8x16x16 --groups 3 --kernel ampere --candidates 1 -o new.tsv
tune moe 8x16x16 --experts 3 --top 2 --kernel ampere --candidates 1 -o new.tsv
tune quantized 8x16x32 --kernel ampere --candidates 1 -o new.tsv
precompile 16x16x64 --kernel ampere
selftest --list
selftest --family hopper --case time-decode --size 64 --device gpu
check faulty.cu
check faulty.cu --suppressions suppressions.txt
"""
KINDS = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def json_facts(path, value):
    if value is not None:
        yield f"{path}: {KINDS[type(value)]}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from json_facts(f"{path}.{key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from json_facts(f"{path}[]", each)


def option_facts():
    operations = "gemm", "chain", "conv", "grouped", "moe", "quantized", "attention"
    forms = [f"{command} {operation}" for command in ("tune", "precompile") for operation in operations]
    for command in re.findall(r"^  ([a-z]+) +[A-Z]", heddle("--help").stdout, re.MULTILINE) + forms:
        help_text = heddle(f"{command} --help").stdout
        for names, value, required in re.findall(r"^  (-[\w,-]+)(?: (\S+))?( REQUIRED)?", help_text, re.MULTILINE):
            for name in names.split(","):
                yield f"heddle {command} {name}{' VALUE' if value else ''}"
                yield from (f"heddle {command} {name} {word}" for word in value.split("|") if "|" in value)
                if required:
                    yield f"heddle {command} {name} is required"


def command_facts():
    yield from option_facts()
    with tempfile.TemporaryDirectory() as folder:
        for files in FILES, ADDED_FILES:
            shutil.copytree(files, folder, dirs_exist_ok=True)
        for line in CALLS.strip().splitlines():
            words = line.split()
            gpu = "gpu" in words or (words[0] in {"bench", "tune"} and "--list" not in words)
            done = heddle(f"{line} --json", folder=folder, gpu=gpu)
            assert done.stdout, f"heddle {line}\n{done.stderr}"
            mode = "".join(f" {word}" for word in words if word in {"--explain", "--list", "--file"})
            yield from json_facts(f"heddle {words[0]}{mode} --json: $", json.loads(done.stdout))
