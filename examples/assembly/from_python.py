"""An assembly function called from Python, and tested against NumPy."""

from pathlib import Path

import numpy as np

import subfloor

total = subfloor.native(Path(__file__).with_name("sum.asm"), "float sum_avx(const float a[n], size_t n)")
print(total(np.arange(1, 101, dtype=np.float32)))
print(total.test(lambda a, n: a.sum(dtype=np.float64)), "random inputs agree with NumPy")
