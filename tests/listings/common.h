/* What the programs of all machines have in common. */

#define ROUTINE(name) .text; .balign 16; .globl name; .hidden name; .type name, %function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name

#define TABLE(name, contents...) .balign 8; .type name, %object; name: contents; .size name, . - name

/* Exceptions from between `start` and `end` land at `pad`, with nothing to catch them. */
#define HANDLER(routine, start, end, pad) \
    .cfi_personality 0x1b, __gxx_personality_v0; \
    .cfi_lsda 0x1b, .Lhandler; \
    .pushsection .gcc_except_table, "a"; \
    .Lhandler: .byte 0xff, 0xff, 1, 4; \
    .uleb128 start - routine, end - start, pad - routine, 0; \
    .popsection

/* The note that the C library's start-up code has. New program headers take its place. */
.section .note.ABI-tag, "a", %note
.balign 4
.long 4, 16, 1
.asciz "GNU"
.long 0, 3, 2, 0

/* The test varies its size, to move all that the rewriter adds. */
.bss
.skip 8 + PADDING

.section .note.GNU-stack, "", %progbits
