// C calls a function in assembly as it calls any other.
//
//   subfloor run examples/assembly/gcd_main.c examples/assembly/gcd.asm

#include <inttypes.h>
#include <stdio.h>

uint64_t gcd(uint64_t a, uint64_t b);

int main(void) {
    printf("gcd(1071, 462) = %" PRIu64 "\n", gcd(1071, 462));
    return 0;
}
