// At -O3 this looks vectorized, and is not.
float dot(const float *a, const float *b, int n) {
    float total = 0;
    for (int i = 0; i < n; i++)
        total += a[i] * b[i];
    return total;
}
