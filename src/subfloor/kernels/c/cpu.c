// Which tiers this CPU runs, and its system saves the registers of.
#include "tier.h"

#ifdef __x86_64__
#include <cpuid.h>

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int usable_tiers(const Tier *out[MAX_TIERS]) {
    enum { YMM_STATE = 0x6, ZMM_STATE = 0xe6 };
    unsigned eax, ebx, ecx, edx, saved;
    int count = 0;
    out[count++] = &reference_tier;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return count;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has(saved, YMM_STATE) || !has(ebx, bit_AVX2)) return count;
    out[count++] = &avx2_tier;
    if (!has(saved, ZMM_STATE) || !has(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) return count;
    out[count++] = &avx512_tier;
    if (has(ecx, bit_AVX512VNNI)) out[count++] = &avx512vnni_tier;
    return count;
}
#else
int usable_tiers(const Tier *out[MAX_TIERS]) {
    int count = 0;
    out[count++] = &reference_tier;
#ifdef __AARCH64EL__
    out[count++] = &neon_tier;
#endif
    return count;
}
#endif
