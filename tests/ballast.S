// A routine that never runs, and makes a program so large that its probes call helpers.
	.text
	.globl	ballast
	.type	ballast, @function
ballast:
	.cfi_startproc
	xor	%eax, %eax
	.rept	(1 << 22) / 10 + 1
	movabs	$1 << 40, %rax
	.endr
	ret
	.cfi_endproc
	.size	ballast, . - ballast
	.section .note.GNU-stack, "", @progbits
