CFLAGS = -O2 -g
TESTS = tests/parity tests/sequence

.PHONY: check
check: $(TESTS)
	for test in $(TESTS); do $(EMULATOR) $$test || exit; done

libcollatz.so: collatz.c
	$(CC) $(CFLAGS) -shared -fPIC $< -o $@

$(TESTS): %: %.c libcollatz.so
	$(CC) $(CFLAGS) $< -L. -lcollatz '-Wl,-rpath,$$ORIGIN/..' -o $@
