// A stand-in for HIP's header, so that plain kernels can be read where ROCm is not installed.
//
// It holds only what maps straight onto the compiler's builtins. What takes a library routine, such as sinf, is left
// out on purpose: a made-up body would give verdicts about code that nobody ships. Host calls are only declared.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define __HIP_PLATFORM_AMD__ 1
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(n) __attribute__((aligned(n)))
#define SUBFLOOR_BOUNDS(threads, waves, ...) \
    __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(waves)))
#define __launch_bounds__(...) SUBFLOOR_BOUNDS(__VA_ARGS__, 1, 1)
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define SUBFLOOR_DEVICE static __device__ __forceinline__
#define SUBFLOOR_ANYWHERE static __host__ __device__ __forceinline__

struct dim3 {
    uint32_t x, y, z;
    constexpr __host__ __device__ dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
};

#define SUBFLOOR_AXIS(axis, value) \
    __declspec(property(get = __get_##axis)) unsigned axis; \
    SUBFLOOR_DEVICE unsigned __get_##axis() { return value; }
#define SUBFLOOR_INDEX(name, value) \
    struct __##name##_type { \
        SUBFLOOR_AXIS(x, value(x, 0)) SUBFLOOR_AXIS(y, value(y, 1)) SUBFLOOR_AXIS(z, value(z, 2)) \
    }; \
    extern const __device__ __attribute__((weak)) __##name##_type name;
#define SUBFLOOR_THREAD(axis, n) __builtin_amdgcn_workitem_id_##axis()
#define SUBFLOOR_BLOCK(axis, n) __builtin_amdgcn_workgroup_id_##axis()
#define SUBFLOOR_BLOCK_SIZE(axis, n) __builtin_amdgcn_workgroup_size_##axis()
// The hidden arguments start with the number of blocks along each axis.
#define SUBFLOOR_BLOCKS(axis, n) ((const __attribute__((address_space(4))) unsigned *)__builtin_amdgcn_implicitarg_ptr())[n]
SUBFLOOR_INDEX(threadIdx, SUBFLOOR_THREAD)
SUBFLOOR_INDEX(blockIdx, SUBFLOOR_BLOCK)
SUBFLOOR_INDEX(blockDim, SUBFLOOR_BLOCK_SIZE)
SUBFLOOR_INDEX(gridDim, SUBFLOOR_BLOCKS)
#if __has_builtin(__builtin_amdgcn_wavefrontsize)
#define warpSize ((int)__builtin_amdgcn_wavefrontsize())
#else
#define warpSize __AMDGCN_WAVEFRONT_SIZE
#endif

#define SUBFLOOR_VECTORS(name, T) \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct name##3 { T x, y, z; }; \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
    SUBFLOOR_ANYWHERE name##2 make_##name##2(T x, T y) { return {x, y}; } \
    SUBFLOOR_ANYWHERE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    SUBFLOOR_ANYWHERE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SUBFLOOR_VECTORS(char, signed char)
SUBFLOOR_VECTORS(uchar, unsigned char)
SUBFLOOR_VECTORS(short, short)
SUBFLOOR_VECTORS(ushort, unsigned short)
SUBFLOOR_VECTORS(int, int)
SUBFLOOR_VECTORS(uint, unsigned)
SUBFLOOR_VECTORS(float, float)
SUBFLOOR_VECTORS(double, double)

SUBFLOOR_DEVICE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
SUBFLOOR_DEVICE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
SUBFLOOR_DEVICE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
SUBFLOOR_DEVICE unsigned __lane_id() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
#if __has_builtin(__builtin_amdgcn_ballot_w64)
SUBFLOOR_DEVICE unsigned long long __ballot(int vote) { return __builtin_amdgcn_ballot_w64(vote); }
#else
SUBFLOOR_DEVICE unsigned long long __ballot(int vote) { return __builtin_amdgcn_uicmp(vote, 0, 33 /* differs */); }
#endif
SUBFLOOR_DEVICE int __any(int vote) { return __ballot(vote) != 0; }
SUBFLOOR_DEVICE int __all(int vote) { return __ballot(!vote) == 0; }

template <class T> SUBFLOOR_DEVICE T __from_lane(T value, int lane) {
    int words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof(T));
    words[0] = __builtin_amdgcn_ds_bpermute(4 * lane, words[0]);
    if (sizeof(T) > 4) words[sizeof(T) > 4] = __builtin_amdgcn_ds_bpermute(4 * lane, words[sizeof(T) > 4]);
    __builtin_memcpy(&value, words, sizeof(T));
    return value;
}
template <class T> SUBFLOOR_DEVICE T __shfl(T value, int lane, int width = warpSize) {
    return __from_lane(value, (__lane_id() & -width) + (lane & (width - 1)));
}
template <class T> SUBFLOOR_DEVICE T __shfl_down(T value, unsigned by, int width = warpSize) {
    return __from_lane(value, __lane_id() + ((__lane_id() & (width - 1)) + by < width ? by : 0));
}
template <class T> SUBFLOOR_DEVICE T __shfl_up(T value, unsigned by, int width = warpSize) {
    return __from_lane(value, __lane_id() - ((__lane_id() & (width - 1)) >= by ? by : 0));
}
template <class T> SUBFLOOR_DEVICE T __shfl_xor(T value, int mask, int width = warpSize) {
    unsigned other = __lane_id() ^ mask;
    return __from_lane(value, other < (__lane_id() & -width) + width ? other : __lane_id());
}
template <class T> SUBFLOOR_DEVICE T __ldg(const T *from) { return *from; }

#define SUBFLOOR_ATOMIC(name, builtin) \
    template <class T, class U> SUBFLOOR_DEVICE T name(T *at, U value) { \
        return __hip_atomic_##builtin(at, (T)value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
    }
SUBFLOOR_ATOMIC(atomicAdd, fetch_add)
SUBFLOOR_ATOMIC(atomicSub, fetch_sub)
SUBFLOOR_ATOMIC(atomicMin, fetch_min)
SUBFLOOR_ATOMIC(atomicMax, fetch_max)
SUBFLOOR_ATOMIC(atomicAnd, fetch_and)
SUBFLOOR_ATOMIC(atomicOr, fetch_or)
SUBFLOOR_ATOMIC(atomicXor, fetch_xor)
SUBFLOOR_ATOMIC(atomicExch, exchange)
template <class T, class U, class V> SUBFLOOR_DEVICE T atomicCAS(T *at, U expected, V value) {
    T seen = expected;
    __hip_atomic_compare_exchange_strong(at, &seen, (T)value, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    return seen;
}

#define SUBFLOOR_MATHS(name, parameters, ...) \
    SUBFLOOR_DEVICE float name##f parameters(float) { return __builtin_##name##f(__VA_ARGS__); } \
    SUBFLOOR_DEVICE double name parameters(double) { return __builtin_##name(__VA_ARGS__); } \
    SUBFLOOR_DEVICE float name parameters(float) { return __builtin_##name##f(__VA_ARGS__); }
#define SUBFLOOR_ONE(T) (T a)
#define SUBFLOOR_TWO(T) (T a, T b)
#define SUBFLOOR_THREE(T) (T a, T b, T c)
SUBFLOOR_MATHS(sqrt, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(fabs, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(floor, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(ceil, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(trunc, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(rint, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(round, SUBFLOOR_ONE, a)
SUBFLOOR_MATHS(fmin, SUBFLOOR_TWO, a, b)
SUBFLOOR_MATHS(fmax, SUBFLOOR_TWO, a, b)
SUBFLOOR_MATHS(copysign, SUBFLOOR_TWO, a, b)
SUBFLOOR_MATHS(fma, SUBFLOOR_THREE, a, b, c)
// The compiler expands these itself, in single precision only.
SUBFLOOR_DEVICE float expf(float a) { return __builtin_expf(a); }
SUBFLOOR_DEVICE float exp2f(float a) { return __builtin_exp2f(a); }
SUBFLOOR_DEVICE float logf(float a) { return __builtin_logf(a); }
SUBFLOOR_DEVICE float log2f(float a) { return __builtin_log2f(a); }
#if __has_builtin(__builtin_amdgcn_exp2f)
SUBFLOOR_DEVICE float __expf(float a) { return __builtin_amdgcn_exp2f(a * 1.44269504f); }
#else
SUBFLOOR_DEVICE float __expf(float a) { return __builtin_exp2f(a * 1.44269504f); }
#endif
#define SUBFLOOR_ORDERED(T) \
    SUBFLOOR_DEVICE T min(T a, T b) { return __builtin_elementwise_min(a, b); } \
    SUBFLOOR_DEVICE T max(T a, T b) { return __builtin_elementwise_max(a, b); }
SUBFLOOR_ORDERED(int)
SUBFLOOR_ORDERED(unsigned)
SUBFLOOR_ORDERED(long)
SUBFLOOR_ORDERED(unsigned long)
SUBFLOOR_ORDERED(float)
SUBFLOOR_ORDERED(double)
SUBFLOOR_DEVICE int __popc(unsigned a) { return __builtin_popcount(a); }
SUBFLOOR_DEVICE int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
SUBFLOOR_DEVICE int __clz(int a) { return a ? __builtin_clz(a) : 32; }
SUBFLOOR_DEVICE int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
SUBFLOOR_DEVICE unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
SUBFLOOR_DEVICE float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
SUBFLOOR_DEVICE float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }

enum hipError_t { hipSuccess };
enum hipMemcpyKind {
    hipMemcpyHostToHost, hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice, hipMemcpyDefault
};
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
template <class T> hipError_t hipMalloc(T **, size_t);
template <class T> hipError_t hipMallocManaged(T **, size_t);
hipError_t hipFree(void *);
hipError_t hipMemcpy(void *, const void *, size_t, hipMemcpyKind);
hipError_t hipMemcpyAsync(void *, const void *, size_t, hipMemcpyKind, hipStream_t = nullptr);
hipError_t hipMemset(void *, int, size_t);
hipError_t hipSetDevice(int);
hipError_t hipDeviceSynchronize();
hipError_t hipGetLastError();
const char *hipGetErrorString(hipError_t);
hipError_t hipStreamCreate(hipStream_t *);
hipError_t hipStreamSynchronize(hipStream_t);
hipError_t hipStreamDestroy(hipStream_t);
hipError_t hipEventCreate(hipEvent_t *);
hipError_t hipEventRecord(hipEvent_t, hipStream_t = nullptr);
hipError_t hipEventSynchronize(hipEvent_t);
hipError_t hipEventElapsedTime(float *, hipEvent_t, hipEvent_t);
hipError_t hipEventDestroy(hipEvent_t);
// What the compiler turns <<<...>>> into.
extern "C" hipError_t __hipPushCallConfiguration(dim3, dim3, size_t = 0, hipStream_t = nullptr);
extern "C" hipError_t hipLaunchKernel(const void *, dim3, dim3, void **, size_t, hipStream_t);
#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define hipLaunchKernelGGL(kernel, blocks, threads, shared, stream, ...) \
    (kernel)<<<(blocks), (threads), (shared), (stream)>>>(__VA_ARGS__)
