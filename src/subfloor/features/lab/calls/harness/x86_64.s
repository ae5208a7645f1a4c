# The program around a called function. It runs one routine for each byte on a socket; calls/process.py has the
# layout of the shared page. After a change, run scripts/harness.py.
    .intel_syntax noprefix
    .set PAGE, 0x7f000000
    .set SOCKET, PAGE + 72
    .set FLUSH, PAGE + 80
    .set TARGET, PAGE + 88
    .set HOME, PAGE + 96
    .set BEFORE, PAGE + 256
    .set AFTER, PAGE + 1280
    .set STATE, PAGE + 2048
    .set SIGNAL, PAGE + 3072
    .set SCHEDULE, PAGE + 4096
    .text
    and rsp, -16                    # Standard input holds the descriptors of the memory and the socket.
    sub rsp, 16
    xor edi, edi
    mov rsi, rsp
    mov edx, 8
    xor eax, eax
    syscall
    mov edi, PAGE
    mov esi, 0x40000
    mov edx, 3
    mov r10d, 0x11
    mov r8d, [rsp]
    xor r9d, r9d
    mov eax, 9
    syscall
    mov eax, [rsp + 4]
    mov [SOCKET], rax
1:  mov eax, 1
    call .Lexchange
    xor eax, eax
    call .Lexchange
    mov ebx, PAGE
    mov rdi, [rbx + 8]
    mov rsi, [rbx + 16]
    mov rdx, [rbx + 24]
    mov rcx, [rbx + 32]
    mov r8, [rbx + 40]
    mov r9, [rbx + 48]
    call [rbx]
    mov [PAGE + 64], rax
    jmp 1b
.Lexchange:                         # Read or write one byte, and leave if the other end has.
    mov r8d, eax
2:  mov eax, r8d
    mov edi, [SOCKET]
    mov esi, SIGNAL
    mov edx, 1
    syscall
    cmp rax, -4
    je 2b
    cmp rax, 1
    jne .Lleave
    ret
.Lleave:
    xor edi, edi
    mov eax, 231
    syscall

    .org 0x100, 0xcc                # The handler of every signal: it saves the context, reports, and waits.
    mov r8, rdx
    mov edi, SIGNAL
    mov ecx, 32
    rep movsb
    mov rsi, r8
    mov ecx, 512
    rep movsb
    mov eax, 1
    call .Lexchange
    xor eax, eax
    call .Lexchange
    jmp .Lleave

    .org 0x180, 0xcc                # A system call.
    mov r10, rcx
    mov rax, [PAGE + 56]
    syscall
    ret

    .org 0x200, 0xcc                # A call with every register set before it and saved after it.
    mov [HOME], rsp
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movups xmm\n, [BEFORE + 256 + 16 * \n]
    .endr
    mov esp, BEFORE
    .irp r, rax,rcx,rdx,rbx,rbp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
    pop \r
    .endr
    mov rsp, [BEFORE + 32]
    call [TARGET]
    mov [AFTER + 32], rsp
    mov esp, AFTER + 128
    .irp r, r15,r14,r13,r12,r11,r10,r9,r8,rdi,rsi,rbp,[AFTER+32],rbx,rdx,rcx,rax
    push \r
    .endr
    mov rsp, [HOME]
    movups [AFTER + 256], xmm0
    fxsave [STATE]
    pushfq
    pop qword ptr [STATE + 512]
    cld
    fninit
    push 0x1f80
    ldmxcsr [rsp]
    mov rax, [FLUSH]
    test rax, rax
    jz 3f
    xor edi, edi
    call rax
3:  pop rax
    ret

    .org 0x400, 0xcc                # Run rdi entries of the schedule: a routine, its argument, and room for the ticks.
    push rbp
    mov r12, rdi
    mov ebp, SCHEDULE
4:  call .Lticks
    mov r13, rax
    mov rdi, [rbp + 8]
    call [rbp]
    call .Lticks
    sub rax, r13
    mov [rbp + 16], rax
    add rbp, 24
    dec r12
    jnz 4b
    pop rbp
    ret

    .org 0x480, 0xcc
.Lticks:
    lfence
    rdtsc
    lfence
    shl rdx, 32
    or rax, rdx
    ret

    .org 0x500, 0xcc                # 64 cycles for each of rdi. Some CPUs fold the addition of a constant.
5:  .rept 64
    add rax, rdx
    .endr
    dec rdi
    jnz 5b
    ret

    .org 0x640, 0xcc                # An empty function.
    ret
