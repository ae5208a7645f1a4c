; Copies standard input to standard output.
;
;   echo anything | subfloor run examples/assembly/echo.asm

default rel
ROOM: equ 4096

section .bss
buffer:     resb ROOM

section .text
global _start
_start:
    xor eax, eax                ; read(0, buffer, ROOM)
    xor edi, edi
    lea rsi, [buffer]
    mov edx, ROOM
    syscall
    test rax, rax               ; It returns a count, 0 at the end of the input, or a negative error.
    jle .finish
    mov rdx, rax
.write:
    mov eax, 1                  ; write(1, rsi, rdx), which may take fewer bytes than it is offered.
    mov edi, 1
    syscall
    test rax, rax
    js .finish
    add rsi, rax
    sub rdx, rax
    jnz .write
    jmp _start
.finish:
    xor edi, edi
    test rax, rax
    setnz dil                   ; Status 1 after an error.
    mov eax, 60
    syscall

section .note.GNU-stack noalloc noexec nowrite progbits
