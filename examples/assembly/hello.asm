; A whole program: two system calls, and no library.
;
;   subfloor run examples/assembly/hello.asm
;   subfloor trace examples/assembly/hello.asm

default rel

section .rodata
greeting:   db "Hello from the subfloor.", 10
length:     equ $ - greeting

section .text
global _start
_start:
    mov eax, 1                  ; The kernel reads the call's number from rax: 1 is write.
    mov edi, 1                  ; Its arguments are rdi, rsi and rdx: standard output,
    lea rsi, [greeting]         ; where the bytes are,
    mov edx, length             ; and how many.
    syscall

    mov eax, 60                 ; exit,
    xor edi, edi                ; with status 0.
    syscall

section .note.GNU-stack noalloc noexec nowrite progbits
