"""Lists the tensor instructions of each kernel in a CUDA file or library. It needs no GPU.

python examples/tensor_reader.py examples/kernels.cu sm_80
"""

import sys

import subfloor

path, target = sys.argv[1:]
for kernel in subfloor.load(path, target=target):
    verdict = kernel.check("not tensor_cores")
    if verdict.verdict == "holds":
        print(f"{kernel.name}: none")
    else:
        # An expectation that does not hold cites the instructions that break it.
        print(f"{kernel.name}:", *(line for line in verdict.evidence.splitlines() if line.startswith(" ")), sep="\n")
