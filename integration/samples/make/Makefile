# make -j report [CC=mips-linux-gnu-gcc EMULATOR='qemu-mips -L /usr/mips-linux-gnu']

CFLAGS = -O2 -g
VPATH = ..

.PHONY: report
report: collatz.prof
	rm -rf profiles
	EELRS_PROFILE=profiles $(EMULATOR) ./collatz.prof
	$(EELRS) report profiles

collatz: collatz.c

include ../../eelrs.mk
