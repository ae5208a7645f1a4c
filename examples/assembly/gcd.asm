; uint64_t gcd(uint64_t a, uint64_t b), by Euclid's method. gcd_main.c calls it.

section .text
global gcd
gcd:
    mov rax, rdi                ; Arguments arrive in rdi and rsi; the result leaves in rax.
.next:
    test rsi, rsi
    jz .done
    xor edx, edx                ; div takes a 128-bit dividend in rdx and rax,
    div rsi                     ; and leaves the remainder in rdx.
    mov rax, rsi
    mov rsi, rdx
    jmp .next
.done:
    ret

section .note.GNU-stack noalloc noexec nowrite progbits
