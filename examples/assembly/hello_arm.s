// The same program for AArch64. On another CPU it runs under qemu.
//
//   subfloor trace examples/assembly/hello_arm.s --target aarch64

        .section .rodata
greeting:
        .ascii "Hello from the subfloor.\n"
        .set length, . - greeting

        .text
        .globl _start
_start:
        mov x8, #64             // The call's number is in x8: 64 is write.
        mov x0, #1
        adr x1, greeting
        mov x2, #length
        svc #0

        mov x8, #93             // exit
        mov x0, #0
        svc #0

        .section .note.GNU-stack, "", %progbits
