// Small integer functions as one might first write them.
#include <stdint.h>

uint32_t lowest_zero(uint32_t x) { return (x ^ (x + 1)) - ((x ^ (x + 1)) >> 1); }

uint32_t mean_rounded_up(uint32_t a, uint32_t b) { return (a >> 1) + (b >> 1) + ((a | b) & 1); }

int32_t compare(int32_t a, int32_t b) { return (a > b) - (a < b); }

uint32_t distance(uint32_t a, uint32_t b) {
    uint32_t flip = -(uint32_t)(a < b);
    return ((a - b) ^ flip) - flip;
}

uint32_t add_saturating(uint32_t a, uint32_t b) {
    uint64_t sum = (uint64_t)a + b;
    return (uint32_t)sum | -(uint32_t)(sum >> 32);
}

static inline uint32_t ones(uint32_t x) {
    x = (x & 0x55555555) + (x >> 1 & 0x55555555);
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    x = (x & 0x0f0f0f0f) + (x >> 4 & 0x0f0f0f0f);
    x = (x & 0x00ff00ff) + (x >> 8 & 0x00ff00ff);
    return (x & 0xffff) + (x >> 16);
}

static inline uint32_t smear(uint32_t x) {
    x |= x >> 1, x |= x >> 2, x |= x >> 4, x |= x >> 8;
    return x | x >> 16;
}

static inline uint32_t spread(uint32_t x) {
    x = (x & 0xff) | (x & 0xff00) << 8;
    x = (x | x << 4) & 0x0f0f0f0f;
    x = (x | x << 2) & 0x33333333;
    return (x | x << 1) & 0x55555555;
}

uint32_t differing_bits(uint32_t a, uint32_t b) { return ones(a ^ b); }

uint32_t leading_zeros(uint32_t x) { return ones(~smear(x)); }

uint32_t highest_one(uint32_t x) { return smear(x) - (smear(x) >> 1); }

uint32_t interleave(uint16_t x, uint16_t y) { return spread(x) | spread(y) << 1; }

uint32_t weighted_ones(uint32_t a, uint32_t b, uint32_t c) { return ones(a & c) * 3 + ones(b | c); }

uint64_t parity64(uint64_t x) {
    x ^= x >> 32, x ^= x >> 16, x ^= x >> 8, x ^= x >> 4, x ^= x >> 2;
    return (x ^ x >> 1) & 1;
}

uint32_t top_bits(uint32_t x) { return (x >> 7 & 1) | (x >> 14 & 2) | (x >> 21 & 4) | (x >> 28 & 8); }

uint32_t repeat_byte(uint8_t x) {
    uint32_t pair = x | (uint32_t)x << 8;
    return pair | pair << 16;
}

int32_t scaled_product(int32_t a, int32_t b) {
    int64_t high = (int64_t)(a >> 16) * b, low = (int64_t)(a & 0xffff) * b;
    return (high + (low >> 16)) >> 16;
}

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) < (b) ? (b) : (a))
#define ORDER(a, b) do { __typeof__(a) least = MIN(a, b); b = MAX(a, b), a = least; } while (0)

int32_t median(int32_t a, int32_t b, int32_t c) { return MAX(MIN(a, b), MIN(MAX(a, b), c)); }

void descend3(uint64_t *v) {
    uint64_t a = v[0], b = v[1], c = v[2];
    ORDER(a, b); ORDER(b, c); ORDER(a, b);
    v[0] = c, v[1] = b, v[2] = a;
}

void merge2(const int32_t *left, const int32_t *right, int32_t *out) {
    int32_t a = left[0], b = left[1], c = right[0], d = right[1];
    ORDER(a, c); ORDER(b, d); ORDER(b, c);
    out[0] = a, out[1] = b, out[2] = c, out[3] = d;
}
