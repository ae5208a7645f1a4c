// The same routines as in x86_64.s, at the same offsets. After a change, run scripts/harness.py.
    .set PAGE, 0x7f000000
    .set SOCKET, 72
    .set FLUSH, 80
    .set TARGET, 88
    .set HOME, 96
    .set BEFORE, 256
    .set AFTER, 1280
    .set STATE, 2048
    .set SIGNAL, 3072
    .set SCHEDULE, 4096
    .text
    sub sp, sp, 16
    mov x0, 0
    mov x1, sp
    mov x2, 8
    mov x8, 63
    svc 0
    mov x0, PAGE
    mov x1, 0x40000
    mov x2, 3
    mov x3, 0x11
    ldp w4, w19, [sp]
    mov x5, 0
    mov x8, 222
    svc 0
    str x19, [x0, SOCKET]
1:  mov x8, 64
    bl .Lexchange
    mov x8, 63
    bl .Lexchange
    mov x16, PAGE
    ldp x0, x1, [x16, 8]
    ldp x2, x3, [x16, 24]
    ldp x4, x5, [x16, 40]
    ldr x16, [x16]
    blr x16
    mov x16, PAGE
    str x0, [x16, 64]
    b 1b
.Lexchange:
    mov x1, PAGE
    ldr x0, [x1, SOCKET]
    add x1, x1, SIGNAL
    mov x2, 1
    svc 0
    cmn x0, 4
    b.eq .Lexchange
    cmp x0, 1
    b.ne .Lleave
    ret
.Lleave:
    mov x0, 0
    mov x8, 94
    svc 0

    .org 0x100
    mov x3, PAGE
    add x3, x3, SIGNAL
    ldp q0, q1, [x1]
    stp q0, q1, [x3], 32
    mov x4, 16
2:  ldp q0, q1, [x2], 32
    stp q0, q1, [x3], 32
    subs x4, x4, 1
    b.ne 2b
    mov x8, 64
    bl .Lexchange
    mov x8, 63
    bl .Lexchange
    b .Lleave

    .org 0x180
    mov x8, PAGE
    ldr x8, [x8, 56]
    svc 0
    ret

    .org 0x200
    str x30, [sp, -16]!
    mov x16, PAGE
    mov x17, sp
    str x17, [x16, HOME]
    add x17, x16, BEFORE + 256
    ld1 {v0.2d-v3.2d}, [x17], 64
    ld1 {v4.2d-v7.2d}, [x17], 64
    ld1 {v8.2d-v11.2d}, [x17], 64
    ld1 {v12.2d-v15.2d}, [x17], 64
    ld1 {v16.2d-v19.2d}, [x17], 64
    ld1 {v20.2d-v23.2d}, [x17], 64
    ld1 {v24.2d-v27.2d}, [x17], 64
    ld1 {v28.2d-v31.2d}, [x17], 64
    ldr x17, [x16, BEFORE + 248]
    mov sp, x17
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28,29
    ldr x\n, [x16, BEFORE + 8 * \n]
    .endr
    ldr x16, [x16, TARGET]
    blr x16
    mov x16, PAGE
    .irp n, 0,19,20,21,22,23,24,25,26,27,28,29
    str x\n, [x16, AFTER + 8 * \n]
    .endr
    mov x17, sp
    str x17, [x16, AFTER + 248]
    .irp n, 0,8,9,10,11,12,13,14,15
    str q\n, [x16, AFTER + 256 + 16 * \n]
    .endr
    mrs x17, fpcr
    str x17, [x16, STATE]
    msr fpcr, xzr
    ldr x17, [x16, HOME]
    mov sp, x17
    ldr x17, [x16, FLUSH]
    cbz x17, 3f
    mov x0, 0
    blr x17
3:  ldr x30, [sp], 16
    ret

    .org 0x400
    mov x23, x30
    mov x20, x0
    mov x21, PAGE
    add x21, x21, SCHEDULE
4:  bl .Lticks
    mov x22, x0
    ldp x16, x0, [x21]
    blr x16
    bl .Lticks
    sub x0, x0, x22
    str x0, [x21, 16]
    add x21, x21, 24
    subs x20, x20, 1
    b.ne 4b
    ret x23

    .org 0x480
.Lticks:
    isb
    mrs x0, cntvct_el0
    isb
    ret

    .org 0x500
5:  .rept 64
    add x1, x1, x2
    .endr
    subs x0, x0, 1
    b.ne 5b
    ret

    .org 0x640
    ret
