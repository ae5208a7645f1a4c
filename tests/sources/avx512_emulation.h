// AVX-512 intrinsics as portable C, from SIMDe. Those that its older releases lack follow Intel's pseudocode.
#define EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <string.h>

static inline void masked_copy(void *out, const void *p, uint64_t mask, int count, int size) {
    memset(out, 0, count * size);
    for (int i = 0; i < count; i++)
        if (mask >> i & 1) memcpy((char *)out + i * size, (const char *)p + i * size, size);
}

#define MASKED_LOAD(type, mask, p, size)                   \
    ({                                                     \
        type x_;                                           \
        masked_copy(&x_, p, mask, sizeof x_ / size, size); \
        x_;                                                \
    })

#ifndef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps(mask, p) MASKED_LOAD(simde__m512, mask, p, 4)
#endif
#ifndef _mm512_maskz_loadu_epi8
#define _mm512_maskz_loadu_epi8(mask, p) MASKED_LOAD(simde__m512i, mask, p, 1)
#endif
#ifndef _mm256_maskz_loadu_epi8
#define _mm256_maskz_loadu_epi8(mask, p) MASKED_LOAD(simde__m256i, mask, p, 1)
#endif
#ifndef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(x)                             \
    ({                                                      \
        typedef int8_t In __attribute__((vector_size(16))); \
        __builtin_convertvector((In)(x), I);                \
    })
#endif
#ifndef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32(x)                                                \
    ({                                                                       \
        I out_;                                                              \
        for (int i_ = 0; i_ < 16; i_++) out_[i_] = __builtin_rintf((x)[i_]); \
        out_;                                                                \
    })
#endif
#define __mmask16 simde__mmask16
// In SIMDe 0.7.4 this alias takes the wrong number of arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
