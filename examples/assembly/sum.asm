; An array sum, scalar and then with AVX.
;
;   subfloor call  sum.asm 'float sum_avx(const float a[n], size_t n)' '[1, 2, 3, 4, 5, 6, 7, 8, 9]'
;   subfloor bench sum.asm 'float sum(const float a[n], size_t n)' -f sum_scalar -f sum_avx --sizes 16..1M

global sum_scalar, sum_avx
section .text

sum_scalar:                         ; a is in rdi and n in rsi; the result goes in xmm0.
    xorps   xmm0, xmm0
    test    rsi, rsi
    jz      .done
.next:
    addss   xmm0, [rdi]             ; Each addition waits for the one before it.
    add     rdi, 4
    dec     rsi
    jnz     .next
.done:
    ret

align 64
sum_avx:
    vxorps  xmm0, xmm0, xmm0        ; Four totals of eight lanes, none waiting for another.
    vxorps  xmm1, xmm1, xmm1
    vxorps  xmm2, xmm2, xmm2
    vxorps  xmm3, xmm3, xmm3
    cmp     rsi, 32
    jb      .eights
.thirty_twos:
    vaddps  ymm0, ymm0, [rdi]
    vaddps  ymm1, ymm1, [rdi + 32]
    vaddps  ymm2, ymm2, [rdi + 64]
    vaddps  ymm3, ymm3, [rdi + 96]
    add     rdi, 128
    sub     rsi, 32
    cmp     rsi, 32
    jae     .thirty_twos
    vaddps  ymm0, ymm0, ymm1
    vaddps  ymm2, ymm2, ymm3
    vaddps  ymm0, ymm0, ymm2
.eights:
    cmp     rsi, 8
    jb      .fold
    vaddps  ymm0, ymm0, [rdi]
    add     rdi, 32
    sub     rsi, 8
    jmp     .eights
.fold:
    vextractf128 xmm1, ymm0, 1      ; Eight lanes to four, two, one.
    vaddps  xmm0, xmm0, xmm1
    vmovhlps xmm1, xmm0, xmm0
    vaddps  xmm0, xmm0, xmm1
    vmovshdup xmm1, xmm0
    vaddss  xmm0, xmm0, xmm1
    test    rsi, rsi
    jz      .done
.ones:                              ; A whole vector here would read past the end.
    vaddss  xmm0, xmm0, [rdi]
    add     rdi, 4
    dec     rsi
    jnz     .ones
.done:
    vzeroupper
    ret

section .note.GNU-stack noalloc noexec nowrite progbits
