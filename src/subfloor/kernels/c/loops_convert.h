// float32 to FP8 or int8, and back. The last, short step works on a padded copy.

#define STEP (4 * LANES)

// Adding a power of two whose last place is FP8's step makes the FPU do the rounding, for subnormals too. The sum holds
// its exponent in the high 16 bits, and in the low 16 the count of steps less an offset put there beforehand, so that
// the code is (exponent << mantissa_bits) + (int16_t)sum. Overflow and NaN are first made the values of their codes.
INLINE I encode(F x, Fp8 f, F limit) {
    int shift = 23 - f.mantissa_bits, lowest = 128 - f.bias, rebias = (127 - f.bias) << 23;
    I size = lower((I)at_most(limit, (F)((I)x & 0x7fffffff)), every_int((f.nan << shift) + rebias));
    I exponent = higher(size & 0x7f800000, every_int(lowest << 23));
    return (I)((F)size + (F)(exponent + ((shift << 23) + 0x10000 - ((lowest + shift) << f.mantissa_bits))));
}

INLINE void narrow_step(Format format, int is_scaled, const f32 *a, float scale, F limit, void *out) {
    F x[4];
    I codes[4];
    EACH(j, 4) {
        x[j] = load(a + j * LANES);
        F scaled = is_scaled ? x[j] / scale : x[j];
        codes[j] = format == INT8 ? rounded(scaled) : encode(scaled, fp8(format), limit);
    }
    if (format == INT8)
        store_i8(out, codes);
    else
        store_fp8(out, codes, x, fp8(format).mantissa_bits);
}

INLINE void narrow(Format format, int is_scaled, const f32 *a, size_t n, float scale, int saturate, uint8_t *out) {
    Fp8 f = fp8(format);
    F limit = (F)every_int(((saturate ? f.top : f.overflow) << (23 - f.mantissa_bits)) + ((127 - f.bias) << 23));
    size_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        EACH(j, 4 * STEP / LINE) fetch_ahead(a + i, 2 * AHEAD + j * LINE);
        narrow_step(format, is_scaled, a + i, scale, limit, out + i);
    }
    if (i < n) {
        float rest[STEP] = {0};
        uint8_t codes[STEP];
        memcpy(rest, a + i, 4 * (n - i));
        narrow_step(format, is_scaled, rest, scale, limit, codes);
        memcpy(out + i, codes, n - i);
    }
}

KERNEL void to_fp8(const f32 *a, size_t n, float scale, Format format, int saturate, uint8_t *out) {
    if (format == E4M3)
        scale == 1 ? narrow(E4M3, 0, a, n, 1, saturate, out) : narrow(E4M3, 1, a, n, scale, saturate, out);
    else
        scale == 1 ? narrow(E5M2, 0, a, n, 1, saturate, out) : narrow(E5M2, 1, a, n, scale, saturate, out);
}

KERNEL void to_i8(const f32 *a, size_t n, float scale, int8_t *out) { narrow(INT8, 1, a, n, scale, 0, (uint8_t *)out); }

// It never forms a subnormal float32, which is slow on some CPUs and flushed to zero in some processes.
INLINE F decode(I code, Format format) {
    if (format == INT8) return __builtin_convertvector(code, F);
    Fp8 f = fp8(format);
    I size = code & 0x7f, is_subnormal = size < 1 << f.mantissa_bits;
    I normal = (size << (23 - f.mantissa_bits)) + ((127 - f.bias) << 23);
    F subnormal = __builtin_convertvector(size, F) * float_of((128 - f.bias - f.mantissa_bits) << 23);
    I bits = (is_subnormal & (I)subnormal) | (~is_subnormal & normal);
    // The mantissa then tells infinity from NaN.
    return (F)(bits | ((size > f.top) & 0x7f800000) | (code & INT32_MIN));
}

INLINE void widen(Format format, const int8_t *codes, size_t n, float scale, f32 *out) {
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, decode(widened(codes + i), format) * scale);
    if (i < n) {
        int8_t rest[LANES] = {0};
        memcpy(rest, codes + i, n - i);
        F values = decode(widened(rest), format) * scale;
        memcpy(out + i, &values, 4 * (n - i));
    }
}

KERNEL void from_fp8(const uint8_t *codes, size_t n, float scale, Format format, f32 *out) {
    if (format == E4M3)
        widen(E4M3, (const int8_t *)codes, n, scale, out);
    else
        widen(E5M2, (const int8_t *)codes, n, scale, out);
}

KERNEL void from_i8(const int8_t *codes, size_t n, float scale, f32 *out) { widen(INT8, codes, n, scale, out); }
