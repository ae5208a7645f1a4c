// Three kernels: one on tensor cores, one with wide loads, and one with a slip. None needs a GPU to be read.
//
//   subfloor inspect examples/kernels.cu --target sm_80
//   subfloor check examples/kernels.cu

#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

// c = a * b, for n-by-n matrices with n a multiple of 16. Each block is one warp, and makes one tile of c.
// subfloor: tensor_cores and not tensor_emulated and not spills
__global__ void multiply_tiles(const half *a, const half *b, float *c, int n) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    size_t row = 16 * blockIdx.y, column = 16 * blockIdx.x;
    wmma::fill_fragment(sum, 0.0f);
    for (size_t k = 0; k < n; k += 16) {
        wmma::load_matrix_sync(left, a + row * n + k, n);
        wmma::load_matrix_sync(right, b + k * n + column, n);
        wmma::mma_sync(sum, left, right, sum);
    }
    wmma::store_matrix_sync(c + row * n + column, sum, n, wmma::mem_row_major);
}

// subfloor: load_bits == 128 and not fp64 and occupancy(256) == 1
__global__ void dim(float4 *pixels, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float4 p = pixels[i];
        pixels[i] = make_float4(0.9f * p.x, 0.9f * p.y, 0.9f * p.z, 0.9f * p.w);
    }
}

// Without its f, 0.9 is a double, and so is the product.
// subfloor: fp64
__global__ void dim_in_double(float *pixels, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        pixels[i] *= 0.9;
}
