// Each function is named for what an optimising compiler makes of it: scalar code, or packed code.
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
int ext(int);

double scalar_u2d(uint64_t x) {
    return x;
}

float scalar_u2f(unsigned x) {
    return x;
}

float scalar_trunc(float x) {
    return (float)(int)x;
}

double scalar_cs(double a, double b) {
    return copysign(a, b);
}

float scalar_sel(float a, float b, float c) {
    return a < b ? c : -a;
}

double scalar_u2dloop(const uint64_t *p, int n) {
    double s = 1;
    for (int i = 0; i < n; i++)
        s = s * 0.5 + p[i];
    return s;
}

struct big {
    long a[8];
};

void scalar_init(struct big *b, int x) {
    memset(b, 0, sizeof *b);
    b->a[1] = ext(x);
}

int scalar_minrec(int *p, int n) {
    int m = 0;
    for (int i = 1; i < n; i++) {
        int v = p[i] + p[i - 1];
        m = v > m ? v : m;
        p[i] = m;
    }
    return m;
}

struct kv {
    long k, v;
};

void scalar_isort(struct kv *a, int n) {
    for (int i = 1; i < n; i++) {
        struct kv t = a[i];
        int j = i;
        while (j && a[j - 1].k > t.k) {
            a[j] = a[j - 1];
            j--;
        }
        a[j] = t;
    }
}

int scalar_find(const int *p, int n, int k) {
    for (int i = 0; i < n; i++)
        if (p[i] == k)
            return i;
    return -1;
}

void scalar_hist(const uint8_t *p, int n, int *h) {
    for (int i = 0; i < n; i++)
        h[p[i]]++;
}

long double scalar_ld(long double *p, int n) {
    long double s = 0;
    for (int i = 0; i < n; i++)
        s += p[i];
    return s;
}

void scalar_ldcopy(long double *a, long double *b) {
    *a = *b;
}

void scalar_sin(float *restrict o, const float *x, int n) {
    for (int i = 0; i < n; i++)
        o[i] = sinf(x[i]);
}

void scalar_idiv(int *restrict o, const int *x, int d, int n) {
    for (int i = 0; i < n; i++)
        o[i] = x[i] / d;
}

float scalar_matvec(float *restrict y, const float *a, const float *x, int n) {
    for (int i = 0; i < n; i++) {
        float s = 0;
        for (int j = 0; j < n; j++)
            s += a[i * n + j] * x[j];
        y[i] = s;
    }
    return 0;
}

double scalar_norm(const float *a, int n) {
    double s = 0;
    for (int i = 0; i < n; i++)
        s += (double)a[i] * a[i];
    return s;
}

float scalar_prod(const float *a, int n) {
    float s = 1;
    for (int i = 0; i < n; i++)
        s *= a[i] + 1;
    return s;
}

void scalar_prefix(int *a, int n) {
    for (int i = 1; i < n; i++)
        a[i] += a[i - 1];
}

float scalar_round(float x) {
    return floorf(x) + roundf(x);
}

__m128 packed_abs(__m128 x) {
    return _mm_andnot_ps(_mm_set1_ps(-0.f), x);
}

__m128i packed_xor(__m128i a, __m128i b) {
    return _mm_xor_si128(a, b);
}

__m128 packed_shuf(__m128 a) {
    return _mm_shuffle_ps(a, a, 0x1b);
}

float packed_hsum(__m128 v) {
    v = _mm_add_ps(v, _mm_movehl_ps(v, v));
    return _mm_cvtss_f32(_mm_add_ss(v, _mm_shuffle_ps(v, v, 1)));
}

void packed_fill(int *p, int v, int n) {
    for (int i = 0; i < n; i++)
        p[i] = v;
}

void packed_iota(int *p, int n) {
    for (int i = 0; i < n; i++)
        p[i] = i;
}

void packed_xorl(uint8_t *restrict a, const uint8_t *b, int n) {
    for (int i = 0; i < n; i++)
        a[i] ^= b[i];
}

void packed_rev(int *restrict a, const int *b, int n) {
    for (int i = 0; i < n; i++)
        a[i] = b[n - 1 - i];
}

void packed_neg(float *a, int n) {
    for (int i = 0; i < n; i++)
        a[i] = -a[i];
}

int packed_cnt(const char *s, int n) {
    int c = 0;
    for (int i = 0; i < n; i++)
        c += s[i] == 10;
    return c;
}

unsigned packed_sq(unsigned n) {
    unsigned s = 0;
    for (unsigned i = 0; i < n; i++)
        s ^= i * i;
    return s;
}

void packed_add4(float *restrict a, const float *b) {
    for (int i = 0; i < 4; i++)
        a[i] += b[i];
}

void packed_swap(int *restrict a, int *restrict b, int n) {
    for (int i = 0; i < n; i++) {
        int t = a[i];
        a[i] = b[i];
        b[i] = t;
    }
}

void packed_widen(int *restrict a, const uint8_t *b, int n) {
    for (int i = 0; i < n; i++)
        a[i] = b[i];
}

void packed_cvt(double *restrict a, const float *b, int n) {
    for (int i = 0; i < n; i++)
        a[i] = b[i];
}

int packed_max(const int *p, int n) {
    int m = 0;
    for (int i = 0; i < n; i++)
        m = p[i] > m ? p[i] : m;
    return m;
}
