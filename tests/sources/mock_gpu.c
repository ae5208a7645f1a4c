/* Stands in for libcuda.so.1 and, with -DHIP, for libamdhip64.so. Whatever it is asked to launch, it runs
   `y[i] = a * x[i]` for `(const float *x, float *y, int n, float a)`. Code that names a variable `mock_WORD` behaves
   as that word says. Each launch is appended to the file $MOCK_LOG. */
#define _GNU_SOURCE
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef HIP
#define NAMED(cuda, hip) hip
#else
#define NAMED(cuda, hip) cuda
#endif

static const char *image;
static size_t image_size;
static int has_context = NAMED(0, 1), launches;
static float now;

static int says(const char *word) { return memmem(image, image_size, word, strlen(word)) != 0; }

int NAMED(cuInit, hipInit)(unsigned flags) { return flags; }
int NAMED(cuDeviceGetCount, hipGetDeviceCount)(int *count) { return *count = 1, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &now, device; }
int cuCtxSetCurrent(void *context) { return has_context = context == &now, 0; }

int NAMED(cuModuleLoadData, hipModuleLoadData)(void **module, const Elf64_Ehdr *code) {
    if (!has_context || memcmp(code, ELFMAG, 4) || code->e_machine != NAMED(EM_CUDA, EM_AMDGPU)) return 200;
    image = (const char *)code, image_size = code->e_shoff;
    return *module = &image, says("mock_foreign") ? 209 : 0;
}

int NAMED(cuModuleGetFunction, hipModuleGetFunction)(void **function, void *module, const char *name) {
    return *function = &launches, module == &image && says(name) ? 0 : 500;
}

int NAMED(cuMemAlloc_v2, hipMalloc)(void **to, size_t size) { return *to = malloc(size), 0; }
int NAMED(cuMemcpyHtoD_v2, hipMemcpyHtoD)(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int NAMED(cuMemcpyDtoH_v2, hipMemcpyDtoH)(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int NAMED(cuEventCreate, hipEventCreate)(float **event) { return *event = malloc(sizeof now), 0; }
int NAMED(cuEventRecord, hipEventRecord)(float *event, void *stream) { return *event = now, stream != 0; }
int NAMED(cuEventElapsedTime, hipEventElapsedTime)(float *time, float *from, float *to) { return *time = *to - *from, 0; }
int NAMED(cuCtxSynchronize, hipDeviceSynchronize)(void) { return says("mock_faults") ? 700 : 0; }

int NAMED(cuLaunchKernel, hipModuleLaunchKernel)(
    void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
    void *stream, void **arguments, void **extra) {
    if (function != &launches || stream || extra) return 400;
    float *x = *(float **)arguments[0], *y = *(float **)arguments[1], a = *(float *)arguments[3];
    int n = *(int *)arguments[2];
    FILE *log = fopen(getenv("MOCK_LOG"), "a");
    fprintf(log, "%u,%u,%u %u,%u,%u %u n=%d a=%g\n", gx, gy, gz, bx, by, bz, shared, n, a);
    fclose(log);
    launches++;
    for (int i = 0; i < n && !says("mock_idles"); i++) y[i] = a * x[i];
    if (says("mock_differs")) y[n - 1] += 1;
    if (says("mock_rounds")) y[0] += 1e-6f;
    if (says("mock_races")) y[0] = launches;
    now += says("mock_fast") ? 1 : says("mock_slow") ? 8 : 4;
    return 0;
}
