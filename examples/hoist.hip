// Hoisting one line frees vector registers. It needs neither a GPU nor ROCm to be read.
// The pragmas keep one copy of each loop, so that the two kernels compare line by line.
//
//   subfloor inspect examples/hoist.hip --target gfx942
//   subfloor check examples/hoist.hip

#include <hip/hip_runtime.h>

struct Stages {
    float gains[16];
};

__device__ __forceinline__ float cascade(Stages stages, float x) {
    float y = x;
#pragma unroll
    for (int k = 0; k < 16; k++)
        y = stages.gains[k] * y + x;
    return y;
}

// For all the compiler knows, the store changes *given. So on each trip every thread fetches the same sixteen
// numbers into registers of its own.
// subfloor: scalar_loads == 0 and registers >= 20
__global__ void amplify(float *samples, const Stages *given, int n) {
#pragma clang loop unroll(disable) vectorize(disable)
    for (int i = threadIdx.x; i < n; i += 256) {
        Stages stages = *given;
        samples[i] = cascade(stages, samples[i]);
    }
}

// Above the loop no store comes first, so the gains are fetched once for the wave and stay in scalar registers.
// subfloor: scalar_loads >= 1 and registers <= 10
__global__ void amplify_hoisted(float *samples, const Stages *given, int n) {
    Stages stages = *given;
#pragma clang loop unroll(disable) vectorize(disable)
    for (int i = threadIdx.x; i < n; i += 256) {
        samples[i] = cascade(stages, samples[i]);
    }
}
