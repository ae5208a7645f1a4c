// Two floats to FP8 e4m3. From sm_89 that is one instruction; on sm_80 the same source compiles, and is emulated.
//
//   subfloor diff fp8.cu --left-target sm_80 --right-target sm_89
//   subfloor check fp8.cu --target sm_89 -e 'count("F2FP*E4M3*") == 1'
#include <cuda_fp8.h>

extern "C" __global__ void to_fp8(const float2 *values, __nv_fp8x2_storage_t *codes, unsigned pairs) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pairs) codes[i] = __nv_cvt_float2_to_fp8x2(values[i], __NV_SATFINITE, __NV_E4M3);
}
