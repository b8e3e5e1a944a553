/* Lays out a runtime image: one segment of code and constants, then one of zeros. The rewriter copies both and
   processes no relocations. PAGE_SIZE comes from scripts/build-runtime. */

ENTRY(eelrs_start)
EXTERN(eelrs_start eelrs_attach eelrs_flush eelrs_record eelrs_array)

PHDRS {
    code PT_LOAD FLAGS(5);
    zeros PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0;
    .text : { *(.text .text.*) } :code
    .rodata : ALIGN(8) { eelrs_config = .; KEEP(*(.rodata.eelrs_config)) *(.rodata .rodata.*) } :code
    .eh_frame : { KEEP(*(.eh_frame)) } :code
    .data : { *(.data .data.* .got .got.*) } :code
    .relocations : { *(.rela.* .rel.*) } :code

    . = ALIGN(PAGE_SIZE);
    /* Spare memory apart from the rest, so that a short run touches few pages. */
    .bss : { *(.bss.*SPARE* .bss.*ZEROS*) *(.bss .bss.*) } :zeros

    /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .eh_frame_hdr .comment .note.*) }
}

ASSERT(SIZEOF(.data) == 0, "the runtime's statics must start as zeros")
ASSERT(SIZEOF(.relocations) == 0, "the runtime must need no relocations")
