"""`abi_ok` and `upper_clean`. A function's name says its verdict: ok_, bad_ or unsure_."""

import random
from collections import Counter

import pytest
from support import facts

from subfloor.analysis.abi.search import events_of_proof
from subfloor.analysis.abi.walk import Walk
from subfloor.analysis.body import Body
from subfloor.analysis.source.sources import Sources
from subfloor.loading import load
from subfloor.model.program import Input

X86 = """
ok_leaf: lea rax, [rdi+rsi]; ret
ok_low_byte: mov al, bl; mov bl, 5; mov bl, al; ret
ok_low_word: mov [rsp-2], bx; mov bh, 1; mov bx, [rsp-2]; ret
bad_high_byte: mov bh, 1; ret
bad_self_move: mov ebx, ebx; ret
bad_half_copy: mov eax, ebx; xor ebx, ebx; mov rbx, rax; ret
bad_half_reload: push rbx; xor ebx, ebx; mov ebx, [rsp]; add rsp, 8; ret
ok_in_vector: movq xmm5, rbx; xor ebx, ebx; movq rbx, xmm5; ret
ok_in_lanes: movq xmm5, rbx; pinsrq xmm5, r12, 1; xor ebx, ebx; xor r12d, r12d; movq rbx, xmm5; pextrq r12, xmm5, 1; ret
bad_half_vector: movd xmm5, ebx; xor ebx, ebx; movq rbx, xmm5; ret
bad_vector_across_call: push rax; movq xmm8, rbx; mov ebx, 1; call ext; movq rbx, xmm8; pop rcx; ret
bad_scratch_across_call: push rax; mov r11, rbx; mov ebx, 1; call ext; mov rbx, r11; pop rcx; ret
bad_scratch_across_syscall: mov r11, rbx; mov ebx, 1; mov eax, 39; syscall; mov rbx, r11; ret
ok_exchanged: xchg rbx, rdi; add rbx, 1; mov rax, rbx; xchg rdi, rbx; ret
ok_exchanged_in_memory: push rdi; xchg rbx, [rsp]; inc rbx; pop rbx; ret
ok_step_undone: add rbx, 8; sub rbx, 8; ret
bad_step: inc r12; ret
bad_sum: add r12, rdi; ret
bad_counts_in_loop: 1: add r12, [rdi]; dec rsi; jnz 1b; ret
bad_counter: 1: inc rbx; dec rsi; jnz 1b; mov rax, rbx; ret
bad_conditional_move: test edi, edi; cmovz rbx, rsi; ret
bad_set: cmp edi, esi; setl bl; ret
unsure_undone: xor rbx, rdi; xor rbx, rdi; ret
unsure_by_logic: mov r8, rbx; xor ebx, ebx; or rbx, r8; ret
ok_only_read: mov rax, rbx; add rax, r12; cmp rbp, r13; ret
bad_mulx: mulx rbx, rax, rsi; ret
ok_wide_exchange: push rbx; mov rbx, rsi; lock cmpxchg16b [rdi]; pop rbx; ret
ok_in_global: mov [rip+cell], rbx; xor ebx, ebx; mov rbx, [rip+cell]; ret
ok_in_argument: mov [rdi], rbx; xor ebx, ebx; mov rbx, [rdi]; ret
bad_loaded: mov rbx, [rdi]; ret
ok_red_zone_edge: mov [rsp-128], rbx; xor ebx, ebx; mov rbx, [rsp-128]; ret
bad_past_red_zone: mov [rsp-136], rbx; xor ebx, ebx; mov rbx, [rsp-136]; ret
bad_red_zone_call: push rax; mov [rsp-16], rbx; mov ebx, 1; call ext; mov rbx, [rsp-16]; pop rcx; ret
bad_red_zone_push: mov [rsp-8], rbx; mov ebx, 1; push rax; pop rax; mov rbx, [rsp-8]; ret
bad_pop_onto_save: push rbx; push rax; pop qword ptr [rsp]; pop rbx; ret
ok_pop_into_slot: push rax; push rbx; pop qword ptr [rsp]; xor ebx, ebx; pop rbx; ret
bad_slot_overwritten: push rbx; mov dword ptr [rsp+4], 0; pop rbx; ret
bad_slot_under_vector: push rbx; sub rsp, 8; movups [rsp], xmm0; add rsp, 8; pop rbx; ret
bad_local_on_save: push rbp; mov rbp, rsp; push rbx; mov [rbp-8], rdi; pop rbx; pop rbp; ret
ok_loop_fits: push rbx; sub rsp, 40; xor ecx, ecx; 1: mov [rsp+8*rcx], rdi; inc ecx; cmp ecx, 5; jb 1b; add rsp, 40; pop rbx; ret
bad_loop_over: push rbx; sub rsp, 40; xor ecx, ecx; 1: mov [rsp+8*rcx], rdi; inc ecx; cmp ecx, 5; jbe 1b; add rsp, 40; pop rbx; ret
bad_loop_down: push rbx; sub rsp, 40; mov ecx, 5; 1: mov [rsp+8*rcx], rdi; dec ecx; jns 1b; add rsp, 40; pop rbx; ret
bad_loop_on_return: sub rsp, 4000; mov rax, rsp; mov ecx, 4001; 1: mov [rax], dl; inc rax; dec ecx; jnz 1b; add rsp, 4000; ret
bad_loop_to_pointer: push rbx; sub rsp, 64; mov rax, rsp; lea rcx, [rsp+80]; 1: movups [rax], xmm0; add rax, 16; cmp rax, rcx; jne 1b; add rsp, 64; pop rbx; ret
bad_loop_nest: push rbx; sub rsp, 80; mov rax, rsp; mov edx, 11; 2: xor ecx, ecx; 1: mov [rax+rcx], sil; inc ecx; cmp ecx, 8; jne 1b; add rax, 8; dec edx; jg 2b; add rsp, 80; pop rbx; ret
unsure_loop_may_stop: push rbx; sub rsp, 40; xor ecx, ecx; 1: mov rax, [rdi+8*rcx]; test rax, rax; jz 2f; mov [rsp+8*rcx], rax; inc ecx; cmp ecx, 9; jb 1b; 2: add rsp, 40; pop rbx; ret
ok_picked_leaf: lea rax, [rip+1f]; lea rcx, [rip+2f]; test esi, esi; cmovnz rax, rcx; call rax; ret; 1: ret; 2: mov eax, 1; ret
bad_picked_leaf: lea rax, [rip+1f]; test esi, esi; jz 3f; lea rax, [rip+2f]; 3: call rax; ret; 1: ret; 2: mov ebx, 1; ret
unsure_private_callee: call other.main; ret
ok_given_back_by_trips: sub rsp, 64; mov rcx, -4; 1: add rsp, 32; add rcx, 2; jl 1b; ret
unsure_given_back_by_count: sub rsp, rdi; 1: add rsp, 16; sub esi, 4; jg 1b; ret
bad_loop_counted_in_memory: push rbx; sub rsp, 48; mov dword ptr [rsp], 1; 1: mov eax, [rsp]; mov [rsp+8*rax], rdi; add dword ptr [rsp], 1; cmp dword ptr [rsp], 6; jle 1b; add rsp, 48; pop rbx; ret
bad_saved_late: mov rbx, rdi; push rbx; call ext; pop rbx; ret
bad_leave_skips_pop: push rbp; mov rbp, rsp; push rbx; mov ebx, 1; leave; ret
bad_leave_alone: push rbp; leave; ret
bad_return_address: mov [rsp], rdi; ret
bad_narrow_stack: sub esp, 8; add esp, 8; ret
bad_ret_n: ret 8
bad_pops_too_much: pop rax; ret
ok_pop_and_jump: pop rcx; jmp rcx
ok_enter: enter 32, 0; call ext; leave; ret
ok_rep_ret: rep ret
bad_unaligned: call ext; ret
bad_unaligned_pointer: sub rsp, 16; call rdi; add rsp, 16; ret
bad_unaligned_exit: call exit
bad_unaligned_on_one_path: push rbx; test edi, edi; jz 1f; push rdi; call ext; pop rdi; 1: pop rbx; ret
ok_stack_argument: push rdi; call ext; add rsp, 8; ret
ok_realigned: push rbp; mov rbp, rsp; push rbx; and rsp, -64; sub rsp, 64; call ext; mov rbx, [rbp-8]; leave; ret
ok_realigned_in_slot: mov rax, rsp; and rsp, -32; sub rsp, 32; mov [rsp], rax; call ext; mov rsp, [rsp]; ret
bad_realigned: push rbx; and rsp, -32; call ext; pop rbx; ret
bad_realigned_then_push: push rbp; mov rbp, rsp; and rsp, -32; push rax; call ext; leave; ret
ok_alloca: push rbp; mov rbp, rsp; lea rax, [rdi*8+15]; and rax, -16; sub rsp, rax; call ext; leave; ret
ok_alloca_then_align: push rbp; mov rbp, rsp; sub rsp, rdi; and rsp, -16; call ext; leave; ret
ok_alloca_given_back: sub rsp, rdi; mov byte ptr [rsp], 0; add rsp, rdi; ret
bad_alloca: push rbp; mov rbp, rsp; shl rdi, 3; sub rsp, rdi; call ext; leave; ret
bad_alloca_kept: shl rdi, 4; sub rsp, rdi; ret
ok_probes: lea r11, [rsp-0x10000]; 1: sub rsp, 0x1000; or qword ptr [rsp], 0; cmp rsp, r11; jne 1b; add rsp, 0x10000; ret
bad_push_in_loop: 1: push rdi; dec rdi; jnz 1b; ret
ok_push_in_loop: push rbp; mov rbp, rsp; 1: push rdi; dec rdi; jnz 1b; leave; ret
bad_push_in_loop_call: push rbp; mov rbp, rsp; 1: push rdi; dec rdi; jnz 1b; call ext; leave; ret
ok_fixed_pushes: mov ecx, 5; 1: push rcx; loop 1b; add rsp, 40; ret
unsure_digits: xor ecx, ecx; 1: push rdi; inc ecx; shr rdi, 4; jnz 1b; 2: pop rax; dec ecx; jnz 2b; ret
bad_after_long_loop: mov ecx, 100000; 1: dec ecx; jnz 1b; mov ebx, 1; ret
bad_after_counted_loop: xor ecx, ecx; 1: add rcx, 4; cmp rcx, 4096; jb 1b; mov ebx, 1; ret
ok_same_test: test edi, edi; jz 1f; push rbx; mov ebx, 1; 1: test edi, edi; jz 2f; pop rbx; 2: ret
bad_other_test: test edi, edi; jz 1f; push rbx; mov ebx, 1; 1: test esi, esi; jz 2f; pop rbx; 2: ret
bad_early_exit_pops: test edi, edi; jz 1f; push rbx; call ext; 1: pop rbx; ret
bad_call_skips_pop: test edi, edi; jz 1f; push rbx; call ext; 1: ret
ok_dead_code: ret; mov ebx, 1; ret
ok_trap: test edi, edi; jz 1f; ret; 1: mov ebx, 1; ud2
ok_abort: test edi, edi; jnz 1f; push rax; mov ebx, 1; call abort; 1: ret
ok_exit: test edi, edi; jnz 1f; mov ebx, 1; push 60; pop rax; syscall; 1: ret
ok_exit_by_byte: mov ebx, 1; xor eax, eax; mov al, 60; syscall
bad_any_system_call: mov rbx, rdi; mov rax, rdi; syscall; ret
bad_pointer_hits_save: push rbx; mov rax, rsp; mov [rax], rdi; pop rbx; ret
bad_conditional_tail: push rbx; test edi, edi; jnz ext; pop rbx; ret
bad_pointer_tail: push rbx; jmp rdi
bad_loaded_tail: mov rbx, rdi; jmp [rdi+8]
ok_pointer_tail: jmp [rdi+8]
bad_unbalanced_loaded_tail: push rbx; mov rax, [rdi]; jmp rax
ok_got_call: push rax; call [rip+ext@GOTPCREL]; pop rcx; ret
bad_direction_at_call: push rax; std; call ext; cld; pop rcx; ret
bad_direction_on_one_path: std; test edi, edi; jz 1f; cld; 1: ret
ok_flags_restored: pushfq; std; rep movsb; popfq; ret
bad_flags_restored: std; pushfq; cld; popfq; ret
bad_flags_edited: pushfq; or qword ptr [rsp], 0x400; popfq; ret
ok_flags_edited: pushfq; pop rax; xor eax, 0x200000; push rax; popfq; ret
unsure_flags: push rdi; popfq; ret
ok_simple_helper: call ok_leaf; ret
ok_inner_helper: mov r8, rbx; call 1f; mov rbx, r8; ret; 1: mov ebx, 1; ret
bad_inner_helper: push rax; call 1f; pop rcx; ret; 1: mov ebx, 1; ret
bad_clobbering_callee: push rax; call bad_step; pop rcx; ret
ok_saves_for_callee: push r12; call bad_step; pop r12; ret
ok_callee_pops: push rdi; call bad_ret_n; ret
ok_aligned_store: sub rsp, 24; movaps [rsp], xmm0; add rsp, 24; ret
bad_callee_stores: call ok_aligned_store; ret
bad_callee_calls: call ok_stack_argument; ret
ok_forwards: jmp ext
bad_callee_forwards: call ok_forwards; ret
ok_recursive: test edi, edi; jz 1f; push rbx; push rbp; mov ebx, edi; dec edi; call ok_recursive; pop rbp; pop rbx; 1: ret
bad_recursive: test edi, edi; jz 1f; mov ebx, edi; dec edi; push rax; call bad_recursive; pop rcx; 1: ret
ok_own_address: call 1f; 1: pop rax; ret
ok_falls_through: mov esi, 1
ok_fallen_into: push rbx; mov ebx, esi; .Lshared: pop rbx; ret
ok_shares_epilogue: push rbx; mov ebx, 2; jmp .Lshared
bad_falls_through: mov ebx, 1
ok_after: ret
ok_table: push rbx; and edi, 1; lea rdx, [rip+8f]; movsxd rax, dword ptr [rdx+rdi*4]; add rax, rdx; jmp rax; 1: mov ebx, 1; 2: pop rbx; ret; .section .rodata; 8: .long 1b-8b, 2b-8b; .text
bad_table: and edi, 1; lea rdx, [rip+8f]; movsxd rax, dword ptr [rdx+rdi*4]; add rax, rdx; jmp rax; 1: ret; 2: mov ebx, 1; ret; .section .rodata; 8: .long 1b-8b, 2b-8b; .text
unsure_computed: lea rax, [rip+1f]; add rax, rdi; jmp rax; 1: ret; mov ebx, 1; ret
unsure_other_stack: mov rsp, [rdi]; ret
bad_uninitialised_total: 1: add rbx, [rdi]; add rbx, [rdi+8]; add rdi, 16; dec rsi; jnz 1b; mov rax, rbx; ret
bad_hash: 1: imul r12, r12, 31; add r12, rdi; dec rsi; jnz 1b; ret
bad_swap_bytes: bswap rbx; ret
unsure_twice_inverted: not rbx; not rbx; ret
bad_mul_then_tail: mov rax, rdi; mul rsi; mov rbp, rdx; jmp ext
bad_diamonds: mov ecx, 1000; 2: DIAMONDS dec ecx; jnz 2b; test esi, esi; jz 3f; mov ebx, 1; 3: ret
ok_diamonds: push rbx; mov ecx, 1000; 2: DIAMONDS dec ecx; jnz 2b; mov ebx, 1; pop rbx; ret
bad_nested_loops: xor r8d, r8d; 1: xor r9d, r9d; 2: xor r10d, r10d; 3: inc r10d; cmp r10d, 64; jl 3b; inc r9d; cmp r9d, 64; jl 2b; inc r8d; cmp r8d, 64; jl 1b; mov r15, rax; ret
bad_loop_counter_in_memory: sub rsp, 24; mov dword ptr [rsp], 0; 1: add dword ptr [rsp], 1; cmp dword ptr [rsp], 100; jl 1b; add rsp, 16; ret
bad_stack_pointer_loop: sub rsp, 256; mov rax, rsp; lea rcx, [rsp+256]; 1: mov qword ptr [rax], 0; add rax, 8; cmp rax, rcx; jb 1b; add rsp, 248; ret
ok_digit_buffer: push rbx; sub rsp, 32; lea rbx, [rsp+32]; 1: dec rbx; mov [rbx], dil; shr rdi, 4; jnz 1b; add rsp, 32; pop rbx; ret
ok_indexed_from_top: push rbx; sub rsp, 32; mov ecx, 4; 1: mov [rsp+rcx*8-8], rdi; dec ecx; jnz 1b; add rsp, 32; pop rbx; ret
bad_digit_buffer_other: push rbx; sub rsp, 32; lea rbx, [rsp+32]; 1: dec rbx; mov [rbx], dil; shr rdi, 4; jnz 1b; add rsp, 32; pop rbp; ret
bad_string_overrun: push rbx; sub rsp, 16; mov rdi, rsp; mov ecx, 3; rep stosq; add rsp, 16; pop rbx; ret
ok_string_fill: push rbx; sub rsp, 16; mov rdi, rsp; mov ecx, 2; rep stosq; add rsp, 16; pop rbx; ret
ok_push_16: push bx; mov bx, 1; pop bx; ret
bad_push_16: push bx; mov ebx, 1; pop bx; ret
ok_push_memory: push rbx; push qword ptr [rsp]; xor ebx, ebx; pop rbx; pop rax; ret
ok_pop_rsp: mov rax, rsp; and rsp, -32; push rax; pop rsp; ret
ok_lea_stack: lea rsp, [rsp-24]; call ext; lea rsp, [rsp+24]; ret
ok_negative_add: add rsp, -128; push rax; call ext; pop rax; sub rsp, -128; ret
ok_stack_in_kept: push rbx; mov rbx, rsp; and rsp, -16; call ext; mov rsp, rbx; pop rbx; ret
bad_stack_in_scratch: mov r10, rsp; and rsp, -16; call ext; mov rsp, r10; ret
bad_frame_pointer_reused: push rbp; mov rbp, rsp; mov rbp, rdi; leave; ret
bad_frame_pointer_zeroed: push rbp; mov rbp, rsp; xor ebp, ebp; leave; ret
ok_size_kept: push rbx; lea rbx, [rdi+15]; and rbx, -16; sub rsp, rbx; call ext; add rsp, rbx; pop rbx; ret
ok_delta_kept: push rbx; mov rbx, rsp; and rbx, 15; sub rsp, rbx; call ext; add rsp, rbx; pop rbx; ret
bad_alloca_by_eight: push rbp; mov rbp, rsp; add rdi, 7; and rdi, -8; sub rsp, rdi; call ext; leave; ret
ok_alloca_by_shifts: push rbp; mov rbp, rsp; add edi, 15; shr edi, 4; shl edi, 4; sub rsp, rdi; call ext; leave; ret
unsure_pair_in_vector: movq xmm0, rbx; movq xmm1, rbp; punpcklqdq xmm0, xmm1; xor ebx, ebx; movq rbx, xmm0; ret
ok_in_ymm: vmovq xmm3, rbx; xor ebx, ebx; vmovq rbx, xmm3; ret
bad_vector_reused: movq xmm0, rbx; xor ebx, ebx; addsd xmm0, xmm1; movq rbx, xmm0; ret
bad_vector_zeroed: movq xmm0, rbx; xor ebx, ebx; vzeroall; movq rbx, xmm0; ret
ok_cpuid_exchange: xchg r10, rbx; cpuid; xchg r10, rbx; ret
bad_cpuid_exchange: xchg esi, ebx; cpuid; xchg esi, ebx; ret
bad_saved_in_rdx: mov rdx, rbx; mov ebx, 1; cqo; mov rbx, rdx; ret
bad_saved_in_rcx: mov rcx, rbx; mov ebx, 1; rep movsb; mov rbx, rcx; ret
bad_saved_in_rdi: mov rdi, rbx; mov ebx, 1; stosb; mov rbx, rdi; ret
bad_saved_in_rax: mov rax, rbx; mov ebx, 1; syscall; mov rbx, rax; ret
ok_over_syscall: mov r8, rbx; mov ebx, 1; mov eax, 1; syscall; mov rbx, r8; ret
ok_sahf: lahf; sahf; ret
bad_retry_pushes: 1: push rbx; call ext; test eax, eax; jnz 1b; pop rbx; ret
ok_self_tail: push rbx; call ext; pop rbx; test eax, eax; jnz ok_self_tail; ret
ok_endless: mov ebx, 1; 1: jmp 1b
bad_endless_call: 1: call ext; jmp 1b
bad_std_tail: std; jmp ext
ok_canary: push rax; call ext; test eax, eax; jnz 1f; pop rax; ret; 1: call __stack_chk_fail
ok_got_abort: test edi, edi; jz 1f; ret; 1: push rax; call [rip+abort@GOTPCREL]
ok_next: ret
ok_cold: push rbx; test edi, edi; jz 7f; 6: pop rbx; ret; .section .text.unlikely,"ax"; 7: mov ebx, 1; jmp 6b; .text
bad_cold: test edi, edi; jz 7f; 6: ret; .section .text.unlikely,"ax"; 7: mov ebx, 1; jmp 6b; .text
bad_absolute_table: cmp edi, 1; ja 1f; jmp [8f+rdi*8]; 1: ret; 2: mov ebx, 1; ret; .section .rodata; 8: .quad 1b, 2b; .text
unsure_negated_back: add rbx, rdi; neg rdi; add rbx, rdi; ret
ok_fence: lock or dword ptr [rsp], 0; lock add qword ptr [rsp], 0; ret
ok_step_undone_in_memory: push rbx; add qword ptr [rsp], 8; pop rbx; sub rbx, 8; ret
bad_step_in_memory: push rbx; add qword ptr [rsp], 8; pop rbx; ret
bad_sign_extended: movsxd rbx, ebx; ret
bad_extensions_differ: movsxd rax, edi; mov ecx, edi; test rax, rax; js 1f; push rbx; 1: test rcx, rcx; js 2f; pop rbx; 2: ret
ok_same_bit: bt edi, 3; jc 1f; push rbx; 1: bt edi, 3; jc 2f; pop rbx; 2: ret
ok_same_mask: test dil, 4; jz 1f; push rbx; 1: test dil, 4; jz 2f; pop rbx; 2: ret
bad_other_mask: test dil, 4; jz 1f; push rbx; 1: test dil, 2; jz 2f; pop rbx; 2: ret
bad_carry_chain: adc rbx, rdi; adc rbx, rsi; ret
bad_flags_half_edited: pushfq; or dword ptr [rsp], 0x400; popfq; ret
unsure_runs_off: mov eax, 1
"""  # noqa: E501
X86 = X86.replace(
    "DIAMONDS", " ".join(f"cmp qword ptr [rdi+{8 * n}], 0; jl 1f; add rax, {1 << n}; 1:" for n in range(24))
)

ARM = """
ok_leaf: add x0, x0, x1; mov x18, x0; mov v16.16b, v0.16b; ret
bad_half: str w19, [sp, -16]!; mov x19, 1; ldr w19, [sp], 16; ret
bad_half_float: str s8, [sp, -16]!; fmov d8, d0; ldr s8, [sp], 16; ret
ok_whole_vector: stp q8, q9, [sp, -32]!; movi v8.4s, 0; movi v9.4s, 1; ldp q8, q9, [sp], 32; ret
ok_list: sub sp, sp, 32; st1 {v8.8b-v11.8b}, [sp]; movi v10.4s, 0; ld1 {v8.8b-v11.8b}, [sp], 32; ret
bad_list: ld1 {v6.4s-v9.4s}, [x0]; ret
bad_interleaved: ld2 {v7.4s, v8.4s}, [x0]; ret
ok_upper_lane: mov v8.d[1], x0; mov v9.s[3], w0; ld1 {v10.d}[1], [x0]; ret
bad_lower_lane: mov v8.s[1], w0; ret
bad_accumulates: fmla v15.4s, v0.4s, v1.4s; ret
ok_in_general: fmov x9, d8; fmov d8, d0; fmov d8, x9; ret
ok_in_vector: mov v16.16b, v8.16b; fmov d8, d0; mov v8.16b, v16.16b; ret
bad_swapped: stp x19, x20, [sp, -16]!; ldp x20, x19, [sp], 16; ret
bad_frame_pointer: mov x29, sp; ret
bad_writeback: ldr x0, [x19], 8; ret
bad_status: stxr w19, x1, [x0]; ret
bad_link: blr x0; ret
bad_link_tail: bl ext; b ext
ok_link_in_register: str x19, [sp, -16]!; mov x19, x30; bl ext; mov x30, x19; ldr x19, [sp], 16; ret
bad_link_in_scratch: mov x9, x30; bl ext; ret x9
ok_link_over_helper: mov x9, x30; bl 1f; ret x9; 1: ret
bad_link_over_helper: bl 1f; ret; 1: add x0, x0, 1; ret
bad_link_over_function: bl ok_leaf; add x0, x0, 1; ret
bad_link_in_nested_helper: mov x9, x30; bl 1f; ret x9; 1: bl 2f; ret; 2: ret
ok_signed: paciasp; stp x29, x30, [sp, -16]!; bl ext; ldp x29, x30, [sp], 16; autiasp; ret
bad_unaligned: str x30, [sp, -8]!; bl ext; ldr x30, [sp], 8; ret
bad_unaligned_access: sub sp, sp, 24; str x0, [sp]; add sp, sp, 24; ret
bad_unbalanced: stp x29, x30, [sp, -32]!; bl ext; ldp x29, x30, [sp], 16; ret
bad_no_red_zone: str x19, [sp, -16]; mov x19, 1; ldr x19, [sp, -16]; ret
ok_large: mov x12, 0x2340; movk x12, 1, lsl 16; sub sp, sp, x12; sub sp, sp, 1, lsl 12; add sp, sp, 1, lsl 12; add sp, sp, x12; ret
ok_alloca: stp x29, x30, [sp, -16]!; mov x29, sp; add x0, x0, 15; and x0, x0, -16; sub sp, sp, x0; bl ext; mov sp, x29; ldp x29, x30, [sp], 16; ret
ok_same_test: cbz x0, 1f; str x19, [sp, -16]!; mov x19, 1; 1: cbz x0, 2f; ldr x19, [sp], 16; 2: ret
bad_one_path: tbz x0, 0, 1f; mov w28, 1; 1: ret
ok_pointer_tail: br x1
bad_accumulator: 1: ldr d0, [x0], 8; fadd d8, d8, d0; fadd d8, d8, d0; subs x1, x1, 1; b.ne 1b; ret
bad_total: add x19, x19, x0; add x19, x19, x1; ret
bad_count: mov w9, 1000; 1: subs w9, w9, 1; b.ne 1b; mov x21, 0; ret
bad_post_index: stp x19, x20, [sp, -16]!; mov x19, 0; ldp x19, x20, [sp, 16]!; ret
bad_overlap: stp x29, x30, [sp, -32]!; str x19, [sp, 8]; bl ext; ldp x29, x30, [sp], 32; ret
ok_from_frame: stp x29, x30, [sp, -32]!; mov x29, sp; stur x19, [x29, 16]; mov x19, 1; sub sp, sp, 64; ldr x19, [x29, 16]; mov sp, x29; ldp x29, x30, [sp], 32; ret
ok_realign: stp x29, x30, [sp, -16]!; mov x29, sp; sub x9, sp, 100; and sp, x9, -64; bl ext; mov sp, x29; ldp x29, x30, [sp], 16; ret
ok_scaled: stp x29, x30, [sp, -16]!; mov x29, sp; sub sp, sp, w0, uxtw 4; bl ext; mov sp, x29; ldp x29, x30, [sp], 16; ret
bad_scaled: stp x29, x30, [sp, -16]!; mov x29, sp; sub sp, sp, x0, lsl 3; bl ext; mov sp, x29; ldp x29, x30, [sp], 16; ret
bad_sve: .arch armv8.1-a+sve; mov z8.s, 0; ret
ok_sve: addvl sp, sp, -1; str z8, [sp]; mov z8.s, 0; ldr z8, [sp]; addvl sp, sp, 1; ret
bad_dup: dup v9.4s, w0; ret
bad_convert: scvtf s10, w0; ret
bad_atomic: ldadd x0, x19, [x1]; ret
ok_atomic: ldadd x19, x0, [x1]; swp x20, x2, [x1]; ret
bad_cas: cas x19, x0, [x1]; ret
bad_casp: casp x20, x21, x0, x1, [x2]; ret
bad_casp_odd: casp x18, x19, x0, x1, [x2]; ret
bad_pair: ldp x0, x19, [x1]; ret
bad_system: mrs x19, tpidr_el0; ret
bad_select: csel x19, x0, x1, eq; ret
bad_address: adr x30, 1f; 1: ret
bad_zero: mov x22, xzr; ret
bad_literal: ldr x19, =0x123456789; ret
ok_compare: cmp x19, x20; fcmp d8, d9; tst x21, 1; ccmp x19, 1, 0, eq; str x19, [x0]; st1 {v8.4s}, [x0]; prfm pldl1keep, [x19]; ret
bad_replicate: ld1r {v8.4s}, [x0]; ret
bad_lane: ld1 {v8.s}[0], [x0]; ret
ok_lane_saved: mov x9, v8.d[0]; movi v8.2d, 0; mov v8.d[0], x9; ret
ok_pair_of_doubles: stp d14, d15, [sp, -16]!; movi d15, 0; ldp d14, d15, [sp], 16; ret
bad_v16_across_call: stp x29, x30, [sp, -16]!; fmov d16, d8; fmov d8, d0; bl ext; fmov d8, d16; ldp x29, x30, [sp], 16; ret
ok_br_link: br x30
bad_tail_frame: stp x29, x30, [sp, -16]!; b ext
ok_odd_without_use: sub sp, sp, 8; add sp, sp, 8; ret
ok_narrowed_into_upper: xtn2 v8.8h, v0.4s; shrn2 v9.8h, v0.4s, 4; ret
bad_transposed: trn2 v8.4s, v0.4s, v1.4s; ret
bad_sign_extended: str x19, [sp, -16]!; ldrsw x19, [sp], 16; ret
ok_exit: ldr x19, =0x123456789; mov x8, 93; svc 0
"""  # noqa: E501

UPPER = """
ok_narrow: vaddps xmm0, xmm0, xmm1; ret
ok_only_stores: vmovups [rdi], ymm0; ret
ok_high_registers: vmovups zmm16, [rdi]; vpaddd ymm17, ymm16, ymm16; vmovups [rdi], zmm17; ret
ok_compares: vpcmpeqb k1, ymm16, [rdi]; ret
ok_zero_all: vmovups ymm3, [rdi]; vzeroall; ret
ok_narrows: vcvtpd2ps xmm0, ymmword ptr [rdi]; ret
bad_zmm: vmovups zmm1, [rdi]; vmovups [rsi], zmm1; ret
bad_masked: vmovups ymm1{k1}{z}, [rdi]; ret
bad_inserted: vinsertf128 ymm2, ymm1, xmm0, 1; ret
bad_cleared_early: vzeroupper; vmovups ymm0, [rdi]; ret
bad_sum: vmovups ymm0, [rdi]; vextractf128 xmm1, ymm0, 1; vaddps xmm0, xmm0, xmm1; ret
bad_tail: vmovups ymm1, [rdi]; vmovups [rsi], ymm1; jmp ext
bad_in_helper: call bad_zmm; ret
ok_after_helper: call bad_zmm; vzeroupper; ret
ok_clears: vzeroupper; ret
ok_jumps_to_clear: vmovups ymm1, [rdi]; jmp ok_clears
ok_breaks_the_abi: push rbx; vmovups ymm1, [rdi]; vzeroupper; ret
ok_never_returns: vmovups ymm1, [rdi]; push rax; call abort
unsure_result: vaddps ymm0, ymm0, ymm1; ret
"""

WINDOWS = """
ok_saves: push rsi; sub rsp, 48; movaps [rsp+32], xmm6; xorps xmm6, xmm6; call ext; movaps xmm6, [rsp+32]; add rsp, 48; pop rsi; ret
ok_home: mov [rsp+8], rdi; xor edi, edi; mov rdi, [rsp+8]; ret
bad_rsi: xor esi, esi; ret
bad_half_vector: movsd [rsp+8], xmm6; xorps xmm6, xmm6; movsd xmm6, [rsp+8]; ret
bad_no_shadow: push rbx; call ext; pop rbx; ret
"""  # noqa: E501

VERDICTS = {"ok": True, "bad": False, "unsure": None}
INTEL = ".intel_syntax noprefix\n"


def listing(table: str, sized: bool = False) -> tuple[str, dict]:
    rows = [line.split(": ", 1) for line in table.strip().splitlines()]
    size = ".type {0}, %function\n.size {0}, .-{0}\n" * sized
    text = "".join(f".globl {name}\n{name}:\n{code.replace('; ', chr(10))}\n{size.format(name)}" for name, code in rows)
    return f".text\n{text}.data\ncell: .quad 0\n", {name: VERDICTS[name.partition("_")[0]] for name, _ in rows}


def wrong(outcome, fact: str, wanted: dict) -> dict:
    found = facts(outcome)
    return {name: found[name][fact] for name in wanted if found[name][fact] is not wanted[name]}


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize(
    ("table", "target", "fact"),
    [(X86, "x86-64", "abi_ok"), (ARM, "aarch64", "abi_ok"), (UPPER, "x86-64", "upper_clean")],
    ids=["x86", "arm", "upper"],
)
def test_hand_written_functions(cli, write, table, target, fact, sized):
    text, wanted = listing(table, sized)
    write("f.s", INTEL * (target == "x86-64") + text)
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", target, "--json"), fact, wanted) == {}


def test_windows_code_is_held_to_its_own_convention(cli, write):
    text, wanted = listing(WINDOWS)
    write("f.s", INTEL + text)
    outcome = cli("inspect", "f.s", "--cc", "bundled", "--json", "--", "--target=x86_64-windows-gnu")
    assert wrong(outcome, "abi_ok", wanted) == {}


def test_evidence_names_the_register_and_the_path(cli, write):
    write("f.asm", "global f\nf:\n test edi, edi\n js .negative\n ret\n.negative:\n mov r12, rdi\n ret\n")
    outcome = cli("check", "f.asm", "-e", "abi_ok")
    text = " ".join(outcome.out.split())
    assert outcome.status == 1
    assert "r12 is not restored" in text
    assert "js at line 4 to f.negative, ret at line 8" in text
    assert "mov r12, rdi" in text


def test_the_lock_holds_both_facts(cli, write):
    write("f.asm", "global f\nf: mov eax, 1\nvmovups ymm1, [rdi]\nvzeroupper\nret\n")
    assert cli("lock", "f.asm").status == 0
    write("f.asm", "global f\nf: mov ebx, 1\nvmovups ymm1, [rdi]\nret\n")
    outcome = cli("check", "--locked")
    assert outcome.status == 1
    assert "rbx is not restored" in outcome.out and "upper_clean" in outcome.out
    assert "upper half of ymm1" in cli("check", "--locked", "-v").out


def test_an_entry_point_starts_aligned_and_cannot_return(cli, write):
    for code, status in (("call ext\nmov eax, 60\nsyscall", 0), ("push rax\ncall ext\nhlt", 1), ("ret", 1)):
        write("f.asm", f"global _start\nextern ext\n_start:\n{code}\n")
        assert cli("check", "f.asm", "-e", "abi_ok").status == status


COMPILED = """
extern "C" {
long ext(...); [[noreturn]] void die();
struct Guard { ~Guard(); };
long wrapped(long *p) { if (*p) return *p; long a = ext(p); return a + ext(a) + *p; }
long variable(long n) { long t = 0; for (long i = 1; i < n; i++) { char a[i]; t += ext(a); } return t; }
long aligned(long n) { alignas(64) char a[64]; char b[n]; return ext(a, b) + n; }
long large() { char a[300000]; return ext(a) + 1; }
long many(long a) { return ext(a, a, a, a, a, a, a, a, a, a, a) + a; }
long caught(long a) { try { Guard g; return ext(a) + a; } catch (int e) { return e + a; } }
long fatal(long a) { if (a < 0) die(); return a; }
double floats(double a, double b) { return ext(a) * b + ext(b) * a; }
long cases(int k, long a) {
  switch (k) { case 0: return ext(a) + a; case 1: return 4; case 2: return ext(); case 3: a++; case 4: return a * a; }
  return 0;
}
__attribute__((noinline)) static long leaf(long a) { return a * a; }
long local(long a) { return leaf(a) + 1; }
}
"""


@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
@pytest.mark.parametrize(("cc", "target"), [("gcc", "native"), ("bundled", "x86-64"), ("bundled", "aarch64")])
def test_compilers_keep_the_convention(cli, write, cc, target, level):
    write("f.cpp", COMPILED)
    flags = [level, "-fstack-clash-protection", "-fstack-protector-strong", "-w"]
    outcome = cli("check", "f.cpp", "--cc", cc, "--target", target, "-e", "abi_ok", "--", *flags)
    assert outcome.status == 0, outcome.out + outcome.err


def test_a_declared_vector_result_may_stay_in_ymm0(cli, write):
    write(
        "f.c",
        """
        typedef float wide __attribute__((vector_size(32)));
        wide ok_result(wide a, wide b) { return a + b; }
        void bad_store(wide *a) { *a += *a; }
        """,
    )
    outcome = cli("inspect", "f.c", "--cc", "bundled", "--target", "x86-64-v3", "--json", "--", "-mno-vzeroupper")
    assert wrong(outcome, "upper_clean", {"ok_result": True, "bad_store": False}) == {}


def _random_function(rng: random.Random) -> tuple[str, bool]:
    """Straight-line moves, pushes and pops, with the verdict from running them on numbers."""
    names = {"rbx": "ebx", "r12": "r12d", "rax": "eax", "r8": "r8d"}
    start = {name: rng.getrandbits(64) | 1 << 63 for name in names}
    held, stack, code = dict(start), [], []
    for _ in range(rng.randrange(1, 8)):
        a, b = rng.sample(sorted(names), 2)
        step = rng.choice(["push", "push", "pop", "mov", "half", "xchg"])
        if step == "push":
            stack.append(held[a])
        elif step == "pop" and stack:
            held[a] = stack.pop()
        elif step == "xchg":
            held[a], held[b] = held[b], held[a]
        elif step != "pop":
            held[a] = held[b] & (0xFFFFFFFF if step == "half" else -1)
        else:
            continue
        operands = a if step in ("push", "pop") else f"{names[a]}, {names[b]}" if step == "half" else f"{a}, {b}"
        code.append(f"{step.replace('half', 'mov')} {operands}")
    while stack and rng.random() < 0.9:
        name = rng.choice(sorted(names))
        held[name] = stack.pop()
        code.append(f"pop {name}")
    return "; ".join([*code, "ret"]), not stack and all(held[name] == start[name] for name in ("rbx", "r12"))


def test_verdicts_agree_with_running_random_code(cli, write):
    rng = random.Random(5)
    made = [_random_function(rng) for _ in range(300)]
    text, wanted = listing("\n".join(f"{'ok' if ok else 'bad'}_{n}: {code}" for n, (code, ok) in enumerate(made)))
    assert 20 < sum(wanted.values()) < 280
    write("f.s", INTEL + text)
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", "x86-64", "--json"), "abi_ok", wanted) == {}


def _random_frame(rng: random.Random) -> str:
    """Numbers, addresses in the frame and stores by way of them, some of which reach what was saved."""
    steps = []
    for _ in range(rng.randrange(2, 8)):
        (a, b), near = rng.sample(["rax", "rcx", "rdi"], 2), rng.choice([0, 8, 16, 16, 24])
        steps.append(
            rng.choice(
                [
                    *[f"mov {a}, {near}", f"lea {a}, [rsp+{near}]", f"mov [rsp+{a}], {b}", f"mov [{a}], {b}"] * 2,
                    *(f"add {a}, {b}", f"mov {a}, {b}", f"mov [{a}+{b}], rsi", f"lea {a}, [rsp+{b}]", f"sub {a}, 8"),
                    *(f"mov [rsp], {a}", f"mov {a}, [rsp]", f"add {a}, [rsp]", f"mov qword ptr [rsp], {near}"),
                    *(f"mov [rip+cell], {a}", f"mov {a}, [rip+cell]", f"lea {a}, [rip+cell]", f"xchg {a}, {b}"),
                    *(f"push {a}; pop {b}", f"sub rsp, {a}; add rsp, {a}", "rep stosb", "xor ebx, ebx", "std"),
                    *(f"shr {a}, 1", f"movzx eax, {b[1]}l".replace("dl", "dil"), f"and {a}, 24", "jz 1f", "jnz 2b"),
                ]
            )
        )
    steps.insert(rng.randrange(len(steps)), "1: nop; jmp 3f; 3: nop")
    return "; ".join(["push rbx", "sub rsp, 16", "2: nop", *steps, "1: add rsp, 16", "pop rbx", "ret"])


def _proofs(program):
    """How many functions the quick pass and the whole one prove, if they are taken for a compiler's."""
    proofs = Counter()
    for function in program.functions:
        body = Body(function, Sources(None))
        quick, whole = (
            events_of_proof(Walk(body, lambda _: False, body.convention), lambda event: event.breach, skims) is not None
            for skims in (True, False)
        )
        assert whole or not quick, [instruction.text for instruction in body.code]
        proofs[whole] += quick == whole
    return proofs


def test_the_quick_pass_proves_nothing_that_the_whole_one_does_not(write):
    rng = random.Random(6)
    made = "\n".join(f"ok_{n}: {_random_frame(rng)}" for n in range(1200))
    proofs = _proofs(load(Input(str(write("f.s", INTEL + listing(X86 + made, sized=True)[0])))))
    assert proofs[True] > 500 and proofs[False] > 100
    borrowed = "unsure_borrowed: mov x9, sp; mov sp, x0; ldr x1, [sp]; mov sp, x9; ret"
    arm = Input(str(write("g.s", listing(ARM + borrowed, sized=True)[0])), cc="bundled", target="aarch64")
    assert all(_proofs(load(arm))[whole] > 5 for whole in (True, False))


def test_evidence_in_a_callee_has_its_own_line(cli, write):
    source = write("a.asm", "global f, g\nf: push rax\ncall g\npop rcx\nret\ng: nop\nxor ebx, ebx\nret\n")
    (result,) = cli("check", source, "-f", "f", "-e", "abi_ok", "--json").json["results"]
    lines = source.read_text().split("\n")
    cited = result["evidence"][0]["instructions"]
    assert result["verdict"] == "fails" and "xor ebx, ebx" in [c["text"] for c in cited]
    assert all(c["text"].split()[0] in lines[c["line"] - 1] for c in cited)


RESERVING = """
bad_scratch: eor x18, x0, x1; mov x0, x18; ret
bad_saved: mov x9, x18; mov x18, x0; mov x18, x9; ret
ok_read: ldr x0, [x18, #8]; ret
ok_near: str x19, [sp, #-16]; mov x19, #0; ldr x19, [sp, #-16]; ret
{0}_far: str x19, [sp, #-128]; mov x19, #0; ldr x19, [sp, #-128]; ret
bad_beyond: str x19, [sp, #-136]; mov x19, #0; ldr x19, [sp, #-136]; ret
"""


@pytest.mark.parametrize(("triple", "far"), [("arm64-apple-macos", "ok"), ("aarch64-windows-gnu", "bad")])
def test_apple_and_windows_reserve_x18_and_have_a_red_zone(cli, write, triple, far):
    text, wanted = listing(RESERVING.format(far))
    write("f.s", text)
    outcome = cli("inspect", "f.s", "--cc", "bundled", "--target", "aarch64", "--json", "--", f"--target={triple}")
    assert wrong(outcome, "abi_ok", wanted) == {}


VARIANT = """
ok_scratch: ptrue p3.s; fadd z24.s, z0.s, z0.s; ret
bad_vector: fadd z16.s, z0.s, z0.s; ret
bad_predicate: ptrue p7.s; ret
ok_saved: addvl sp, sp, #-2; str p7, [sp, #7, mul vl]; str z16, [sp, #1, mul vl]; ptrue p7.s; mov z16.s, #1; ldr p7, [sp, #7, mul vl]; ldr z16, [sp, #1, mul vl]; addvl sp, sp, #2; ret
bad_saved_short: str q16, [sp, #-16]!; mov z16.s, #1; ldr q16, [sp], #16; ret
ok_fixed_width: str q16, [sp, #-16]!; movi v16.4s, #1; ldr q16, [sp], #16; ret
bad_low_half: str d8, [sp, #-16]!; movi v8.4s, #1; ldr d8, [sp], #16; ret
bad_plain_callee: str x30, [sp, #-16]!; bl ext; ldr x30, [sp], #16; ret
bad_plain_tail: b ext
ok_variant_callee: str x30, [sp, #-16]!; bl wide; ldr x30, [sp], #16; ret
"""  # noqa: E501


def test_a_variant_symbol_keeps_whole_vectors(cli, write):
    text, wanted = listing(VARIANT, sized=True)
    write("f.s", ".arch armv8.2-a+sve\n" + "".join(f".variant_pcs {name}\n" for name in [*wanted, "wide"]) + text)
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", "aarch64", "--json"), "abi_ok", wanted) == {}


@pytest.mark.parametrize("cc", ["bundled", "aarch64-linux-gnu-gcc"])
def test_compilers_keep_the_variant_conventions(cli, write, cc):
    write(
        "f.c",
        """
        #include <arm_sve.h>
        void plain(void); svfloat32_t wide(svfloat32_t);
        svfloat32_t across(svfloat32_t a, svbool_t p) { plain(); return svadd_m(p, a, a); }
        svfloat32_t chained(svfloat32_t a) { return svadd_x(svptrue_b32(), wide(a), a); }
        __attribute__((aarch64_vector_pcs)) float fixed(float a) { plain(); return a; }
        """,
    )
    outcome = cli("check", "f.c", "--cc", cc, "--target", "armv8.2-a+sve", "-e", "abi_ok")
    assert outcome.status == 0, outcome.out + outcome.err


def test_nasm_is_judged_by_the_format_that_is_asked_for(cli, write):
    write("f.asm", "section .text\nglobal f\nf: mov rdi, rcx\nret\n")
    for flags, status in (([], 0), (["-f", "win64"], 1), (["-fwin64", "-g"], 1), (["-f", "macho64"], 0)):
        assert cli("check", "f.asm", "-e", "abi_ok", "--", *flags).status == status


@pytest.mark.parametrize(
    "build", [["--cc", "gcc"], ["--cc", "bundled"], ["--cc", "bundled", "--", "--target=x86_64-windows-gnu"]]
)
def test_a_function_is_held_to_the_convention_that_it_declares(cli, write, build):
    write(
        "f.c",
        """
        __attribute__((sysv_abi)) void system_v(void);
        __attribute__((ms_abi)) long windows(long);
        __attribute__((ms_abi))
        void bad_windows(void) { __asm__ volatile("pxor %xmm6, %xmm6"); }
        __attribute__((sysv_abi)) void ok_system_v(void) { __asm__ volatile("pxor %xmm6, %xmm6; inc %rsi"); }
        __attribute__((ms_abi)) void ok_crossing(void) { system_v(); }
        __attribute__((ms_abi)) long ok_alike(long a) { return windows(a) + 1; }
        """,
    )
    outcome = cli("inspect", "f.c", "--target", "x86-64", "--json", *build)
    wanted = {"bad_windows": False, "ok_system_v": True, "ok_crossing": True, "ok_alike": True}
    assert wrong(outcome, "abi_ok", wanted) == {}
    assert facts(outcome)["ok_crossing"]["spills"] is False


@pytest.mark.parametrize("is_built", [False, True])
def test_a_macro_may_state_the_convention(cli, write, run, is_built):
    write(
        "calls.h",
        """
        #define CALL(x) __attribute__((x))
        #define winapi CALL(__ms_abi__)
        #define EXPORT /* not ms_abi */
        #ifdef __x86_64__
        #define EITHER winapi
        #else
        #define EITHER
        #endif
        """,
    )
    write(
        "f.c",
        """
        #include "calls.h"
        #define SPOIL __asm__ volatile("pxor %xmm6, %xmm6")
        #define HANDLER(name) void winapi name(void)
        void winapi bad_nested(void) { SPOIL; }
        HANDLER(bad_made) { SPOIL; }
        void EITHER unsure_either(void) { SPOIL; }
        int EITHER ok_either(int a) { return a + 1; }
        EXPORT void ok_other_macro(void) { SPOIL; }
        void ok_parameter(void (winapi *f)(void), void (__attribute__((ms_abi)) *g)(void)) { SPOIL; }
        """,
    )
    run("gcc", "-g", "-O2", "-c", "f.c")
    outcome = cli("inspect", *(["f.o"] if is_built else ["f.c", "--cc", "gcc"]), "--json")
    wanted = dict.fromkeys(("ok_either", "ok_other_macro", "ok_parameter"), True)
    assert wrong(outcome, "abi_ok", wanted | {"bad_nested": False, "bad_made": False, "unsure_either": None}) == {}


def test_a_convention_that_only_missing_source_states_is_no_pass(cli, write, run, tmp_path):
    write(
        "f.c",
        """
        #define MS __attribute__((ms_abi))
        #define SPOIL __asm__ volatile("pxor %xmm6, %xmm6")
        MS int unsure_by_argument(int a) { SPOIL; return a + 1; }
        MS void unsure_by_saves(void) { __asm__ volatile("pxor %%xmm6, %%xmm6; pxor %%xmm9, %%xmm9" ::: "xmm9"); }
        MS int ok_either_way(int a) { return a + 2; }
        int ok_plain(int a, int b, int c, int d) { SPOIL; return d + 1; }
        """,
    )
    run("gcc", "-g", "-O2", "-c", "f.c")
    (tmp_path / "f.c").unlink()
    wanted = {"unsure_by_argument": None, "unsure_by_saves": None, "ok_either_way": True, "ok_plain": True}
    assert wrong(cli("inspect", "f.o", "--json"), "abi_ok", wanted) == {}


LONGER = """
unsure_fixed_room: str x19, [sp, #-16]!; sub sp, sp, #16; str z0, [sp]; add sp, sp, #16; ldr x19, [sp], #16; ret
unsure_all_lanes: str x19, [sp, #-16]!; sub sp, sp, #64; ptrue p0.s; st1w {z0.s}, p0, [sp]; add sp, sp, #64; ldr x19, [sp], #16; ret
ok_four_lanes: str x19, [sp, #-16]!; sub sp, sp, #16; ptrue p0.s, vl4; st1w {z0.s}, p0, [sp]; add sp, sp, #16; ldr x19, [sp], #16; ret
ok_scaled_room: str x19, [sp, #-16]!; addvl sp, sp, #-2; ptrue p0.s; st1w {z0.s}, p0, [sp, #1, mul vl]; addvl sp, sp, #2; ldr x19, [sp], #16; ret
unsure_eight_lanes: str x19, [sp, #-16]!; sub sp, sp, #16; ptrue p0.s, vl8; st1w {z0.s}, p0, [sp]; add sp, sp, #16; ldr x19, [sp], #16; ret
bad_wider_lanes: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p0.s, vl3; add x1, sp, #20; st1d {z0.d}, p0, [x1]; add sp, sp, #32; ldr x19, [sp], #16; ret
ok_narrower_lanes: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p0.d, vl1; add x1, sp, #28; st1w {z0.s}, p0, [x1]; add sp, sp, #32; ldr x19, [sp], #16; ret
ok_narrowed: str x19, [sp, #-16]!; sub sp, sp, #16; ptrue p0.s, vl16; st1b {z0.s}, p0, [sp]; add sp, sp, #16; ldr x19, [sp], #16; ret
ok_two_lanes: str x19, [sp, #-16]!; sub sp, sp, #16; ptrue p0.s, vl2; add x1, sp, #8; st1w {z0.s}, p0, [x1]; add sp, sp, #16; ldr x19, [sp], #16; ret
bad_three_lanes: str x19, [sp, #-16]!; sub sp, sp, #16; ptrue p0.s, vl3; add x1, sp, #8; st1w {z0.s}, p0, [x1]; add sp, sp, #16; ldr x19, [sp], #16; ret
ok_counted: str x19, [sp, #-16]!; sub sp, sp, #32; mov x1, #32; whilelo p0.b, xzr, x1; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
unsure_counted: str x19, [sp, #-16]!; sub sp, sp, #32; mov x1, #32; whilels p0.b, xzr, x1; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
unsure_given_count: str x19, [sp, #-16]!; sub sp, sp, #32; whilelo p0.b, xzr, x0; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
unsure_compared: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p1.b; cmpeq p0.b, p1/z, z1.b, #0; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
ok_compared: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p1.b, vl32; cmpeq p0.b, p1/z, z1.b, #0; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
ok_reused: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p0.b; st1b {z0.b}, p0, [x0]; ptrue p0.b, vl32; st1b {z0.b}, p0, [sp]; add sp, sp, #32; ldr x19, [sp], #16; ret
unsure_reused: str x19, [sp, #-16]!; sub sp, sp, #32; ptrue p0.b; st1b {z0.b}, p0, [sp]; ptrue p0.b, vl32; st1b {z0.b}, p0, [x0]; add sp, sp, #32; ldr x19, [sp], #16; ret
ok_filled: str x19, [sp, #-16]!; sub sp, sp, #400; mov x1, sp; mov x2, #0; mov x3, #100; whilelo p0.s, xzr, x3; 1: st1w {z0.s}, p0, [x1, x2, lsl #2]; incw x2; whilelo p0.s, x2, x3; b.mi 1b; add sp, sp, #400; ldr x19, [sp], #16; ret
unsure_filled: str x19, [sp, #-16]!; sub sp, sp, #400; mov x1, sp; mov x2, #0; mov x3, #101; whilelo p0.s, xzr, x3; 1: st1w {z0.s}, p0, [x1, x2, lsl #2]; incw x2; whilelo p0.s, x2, x3; b.mi 1b; add sp, sp, #400; ldr x19, [sp], #16; ret
ok_filled_as_told: str x19, [sp, #-16]!; sub sp, sp, #400; mov x1, sp; mov x2, #0; mov x3, x0; whilelo p0.s, xzr, x3; 1: st1w {z0.s}, p0, [x1, x2, lsl #2]; incw x2; whilelo p0.s, x2, x3; b.mi 1b; add sp, sp, #400; ldr x19, [sp], #16; ret
unsure_least_balance: addvl sp, sp, #-1; add sp, sp, #16; ret
"""  # noqa: E501


def test_a_frame_must_hold_the_longest_vectors(cli, write):
    text, wanted = listing(LONGER, sized=True)
    write("f.s", ".arch armv8.2-a+sve\n" + text)
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", "aarch64", "--json"), "abi_ok", wanted) == {}


def test_a_masked_store_covers_what_its_mask_allows(cli, write):
    stores = {
        "ok_low_lanes": "mov eax, 15; kmovw k1, eax; vmovups [rsp]{k1}, zmm0",
        "bad_one_more": "mov eax, 31; kmovw k1, eax; vmovups [rsp]{k1}, zmm0",
        "bad_high_lane": "mov eax, 16; kmovw k1, eax; vmovups [rsp]{k1}, zmm0",
        "ok_bytes": "mov eax, 0xffff; kmovd k1, eax; vmovdqu8 [rsp]{k1}, zmm0",
        "bad_bytes": "mov eax, 0x1ffff; kmovd k1, eax; vmovdqu8 [rsp]{k1}, zmm0",
        "ok_narrowed": "mov eax, 0xff; kmovw k1, eax; vpmovdw [rsp]{k1}, zmm0",
        "bad_narrowed": "mov eax, 0x1ff; kmovw k1, eax; vpmovdw [rsp]{k1}, zmm0",
        "ok_packed": "mov eax, 0x8421; kmovw k1, eax; vcompressps [rsp]{k1}, zmm0",
        "bad_all_lanes": "kxnorw k1, k0, k0; vmovups [rsp]{k1}, zmm0",
        "unsure_given": "kmovw k1, edi; vmovups [rsp]{k1}, zmm0",
        "unsure_in_vector": "vmaskmovps [rsp], ymm1, ymm0",
        "ok_short_mask": "kxnorw k1, k0, k0; vmovdqu8 [rsp]{k1}, zmm0",
        "ok_cut_mask": "mov eax, 0x10f; kmovb k1, eax; vmovups [rsp]{k1}, zmm0",
        "ok_tested": "mov eax, 15; kmovw k2, eax; vcmpltps k1{k2}, zmm0, zmm1; vmovups [rsp]{k1}, zmm0",
        "unsure_in_loop": "xor ecx, ecx; 1: vmaskmovps [rsp+rcx], xmm1, xmm0; add rcx, 16; cmp rcx, 32; jb 1b",
        "ok_fits_whole": "vmaskmovps [rsp], xmm1, xmm0",
    }
    rows = (f"{name}: push rbx; sub rsp, 16; {store}; add rsp, 16; pop rbx; ret" for name, store in stores.items())
    text, wanted = listing("\n".join(rows), sized=True)
    write("f.s", ".intel_syntax noprefix\n" + text)
    assert wrong(cli("inspect", "f.s", "--json"), "abi_ok", wanted) == {}


def test_a_mask_may_come_by_way_of_a_jump_table(cli, write):
    write(
        "f.s",
        """
        .intel_syntax noprefix
        .globl f; .type f, @function
        f: push rbx; sub rsp, 16; mov eax, 255; kmovw k1, eax
        cmp edi, 1; ja 3f; mov edi, edi; lea rdx, [rip+cases]; movsxd rax, [rdx+4*rdi]; add rax, rdx; jmp rax
        1: mov eax, 15; kmovw k1, eax
        2: vmovups [rsp]{k1}, zmm0
        3: add rsp, 16; pop rbx; ret
        .size f, .-f
        .section .rodata
        cases: .long 1b-cases, 2b-cases
        """,
    )
    assert wrong(cli("inspect", "f.s", "--json"), "abi_ok", {"f": None}) == {}


def test_a_compilers_masked_tails_are_no_breach(cli, write):
    body = "(T *a, T *b) { T t[100]; for (int i = 0; i < 100; i++) t[i] = a[i] * b[i]; use(t); use(a); }"
    write("f.c", "void use(void *);" + "".join(f"void f_{t}{body.replace('T', t)}\n" for t in ("char", "float")))
    folded = ("-mllvm", "-prefer-predicate-over-epilogue=predicate-dont-vectorize", "-mprefer-vector-width=512")
    outcome = cli("inspect", "f.c", "--cc", "bundled", "--json", "--", "-O3", "-march=x86-64-v4", *folded)
    assert wrong(outcome, "abi_ok", {"f_char": True, "f_float": True}) == {}


def test_code_for_one_length_is_judged_at_that_length(cli, write, run):
    write(
        "f.c",
        """
        void use(void *);
        void f(char *a, short *b) { char t[7]; for (int i = 0; i < 7; i++) t[i] = a[i] + b[i]; use(t); use(a); }
        """,
    )
    flags = ("-O3", "-march=armv8.2-a+sve", "-msve-vector-bits=256")
    for name, more in (("told.o", ["-g"]), ("untold.o", [])):
        run("aarch64-linux-gnu-gcc", *flags, *more, "-c", "f.c", "-o", name)
    assert wrong(cli("inspect", "told.o", "--json"), "abi_ok", {"f": True}) == {}
    assert wrong(cli("inspect", "untold.o", "--json"), "abi_ok", {"f": None}) == {}


def test_counted_stores_fail_just_when_they_pass_the_end(cli, write):
    rng, rows = random.Random(8), []
    for n in range(80):
        room, step, trips = 8 * rng.randrange(4, 40), rng.choice([1, 2, 4, 8]), rng.randrange(2, 9)
        trips = rng.choice([trips, room // step, room // step + 1])
        store = f"1: mov [rsp+{step}*rcx], { {1: 'al', 2: 'ax', 4: 'eax', 8: 'rax'}[step] }"
        loop = rng.choice(
            [
                f"xor ecx, ecx; {store}; inc ecx; cmp ecx, {trips}; {rng.choice(['jne', 'jl', 'jb'])} 1b",
                f"xor ecx, ecx; {store}; add rcx, 1; cmp rcx, {trips - 1}; jle 1b",
                f"mov ecx, {trips - 1}; {store}; sub ecx, 1; {rng.choice(['jns', 'jge', 'jae'])} 1b",
                f"xor ecx, ecx; 2: cmp ecx, {trips}; jae 3f; {store}; inc ecx; jmp 2b; 3: nop",
            ]
        )
        verdict = "ok" if step * trips <= room else "bad"
        rows.append(f"{verdict}_{n}: push rbx; sub rsp, {room}; {loop}; add rsp, {room}; pop rbx; ret")
    text, wanted = listing("\n".join(rows))
    write("f.s", INTEL + text)
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", "x86-64", "--json"), "abi_ok", wanted) == {}


def _dispatcher(name: str, rng: random.Random) -> tuple[str, str]:
    """Code that jumps through a table with no range check, and the table. One case of a bad function is broken."""
    count, least = rng.randrange(2, 7), rng.randrange(3)
    broken = rng.randrange(count) if name.startswith("bad") else None
    word, size, load = rng.choice([("dw", 2, "movzx esi, word"), ("dd", 4, "movsxd rsi, dword")])
    origin = name if size == 2 else f"{name}_table - {least * size}"
    code = [f"global {name}", f"{name}: push rbx", f"lea r8, [{name}_table - {least * size}]", f"lea r9, [{origin}]"]
    code += ["vpxor ymm1, ymm2, ymm3", "tzcnt esi, esi", f"{load} [r8+rsi*{size}]", "add rsi, r9", "jmp rsi"]
    for case in range(count):
        code += [f".w{case}: mov ebx, {case}", *["pop rbx\nvzeroupper"] * (case != broken), "ret"]
    entries = ", ".join(f"{name}.w{case} - ({origin})" for case in range(count))
    return "\n".join(code), f"{name}_table: {word} {entries}"


def test_tables_without_a_range_check_are_read_to_their_own_ends(cli, write):
    rng = random.Random(3)
    wanted = {f"{kind}_{n}": VERDICTS[kind] for n in range(20) for kind in ("ok", "bad")}
    code, tables = zip(*(_dispatcher(name, rng) for name in wanted), strict=True)
    write("f.asm", "\n".join(["default rel", "section .rodata", *tables, "section .text", *code, ""]))
    outcome = cli("inspect", "f.asm", "--json")
    assert wrong(outcome, "abi_ok", wanted) == wrong(outcome, "upper_clean", wanted) == {}


@pytest.mark.parametrize("prefix", ["table", ".Ltable"])
def test_an_arm_table_is_not_read_on_into_the_next(cli, write, prefix):
    jump = "adrp x9, {0}; add x9, x9, :lo12:{0}; ldrsw x8, [x9, x1, lsl #2]; add x9, x9, x8; br x9"
    text, wanted = listing(
        f"ok_first: {jump.format(prefix + '1')}; .La: ret; .Lb: mov w0, #1; ret\n"
        f"ok_second: {jump.format(prefix + '2')}; .Lc: sub sp, sp, #16; nop; add sp, sp, #16; ret; .Ld: ret\n"
        f"bad_third: {jump.format(prefix + '3')}; .Le: ret; .Lf: mov x19, #0; ret",
        sized=True,
    )
    rows = [f"{prefix}{n}: .word .L{a} - {prefix}{n}, .L{b} - {prefix}{n}" for n, a, b in ("1ab", "2cd", "3ef")]
    write("f.s", text + "\n".join([".section .rodata", *rows, ""]))
    assert wrong(cli("inspect", "f.s", "--cc", "bundled", "--target", "aarch64", "--json"), "abi_ok", wanted) == {}


def test_a_label_that_is_jumped_to_through_a_register_is_code(cli, write):
    write("f.asm", "default rel\nglobal f\nf: lea r8, [.second]\njmp r8\n.second: mov ebx, 1\n.last: ret\n")
    assert "rbx is not restored" in cli("check", "f.asm", "-e", "abi_ok").out


def test_an_access_through_a_stack_pointer_that_is_not_known_may_fault(cli, write):
    body = "mov x9, sp; ldr x10, [x0]; mov sp, x10; str x1, [sp]; mov sp, x9; ret"
    source = write("a.s", f".globl f; .type f, %function\nf: {body}\n.size f, .-f\n")
    assert cli("check", source, "--target", "aarch64", "-e", "abi_ok").status == 3
