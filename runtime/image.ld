/* Lays out a runtime image: one segment of code and constants, then one of zeros. The rewriter copies both and
   processes no relocations. PAGE_SIZE comes from scripts/build-runtime. */

ENTRY(eelrs_start)
EXTERN(eelrs_start eelrs_attach eelrs_flush eelrs_record eelrs_array eelrs_path_in_context eelrs_measure eelrs_trace)
EXTERN(eelrs_add eelrs_add_to_counter eelrs_enter eelrs_alias eelrs_wait eelrs_suspend eelrs_resume)
EXTERN(eelrs_mention eelrs_forward_arguments eelrs_overwrite eelrs_thread_data)
EXTERN(eelrs_init eelrs_fini eelrs_control eelrs_copy eelrs_fill eelrs_compare eelrs_write eelrs_yield)
EXTERN(eelrs_system_call eelrs_length eelrs_compare_text eelrs_format)
EXTERN(eelrs_allocate eelrs_allocate_zeros eelrs_reallocate eelrs_free)

PHDRS {
    code PT_LOAD FLAGS(5);
    zeros PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0;
    PROVIDE(image_start = .);
    .text : { *(.text .text.*) } :code
    .rodata : ALIGN(8) { eelrs_config = .; KEEP(*(.rodata.eelrs_config)) *(.rodata .rodata.*) } :code
    .eh_frame : { KEEP(*(.eh_frame)) } :code
    /* scripts/build-runtime moves the contents of .got here, and the trampolines put them back, relocated. */
    .got_template : ALIGN(8) { PROVIDE(got_template = .); . += SIZEOF(.got); } :code
    .data : { *(.data .data.* .sdata .sdata.* .got.*) } :code
    /* Some linkers leave .got empty instead, and list what belongs there. */
    .rela.got : { PROVIDE(got_relocations = .); *(.rela.got) PROVIDE(got_relocations_end = .); } :code
    .relocations : { *(.rela.* .rel.*) } :code

    . = ALIGN(PAGE_SIZE);
    .got : { PROVIDE(got_start = .); PROVIDE(_gp = . + 0x7ff0); *(.got) PROVIDE(got_end = .); } :zeros
    /* Spare memory apart from the rest, so that a short run touches few pages. */
    .bss : { *(.bss.*SPARE* .bss.*ZEROS*) *(.bss .bss.* .sbss .sbss.*) } :zeros

    /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .eh_frame_hdr .comment .note.* .MIPS.* .reginfo .pdr .rld_map) }
}

ASSERT(SIZEOF(.data) == 0, "the runtime's statics must start as zeros")
ASSERT(SIZEOF(.relocations) == 0, "the runtime must need no relocations")
