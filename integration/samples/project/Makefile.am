lib_LTLIBRARIES = libcollatz.la
libcollatz_la_SOURCES = collatz.c collatz.h

check_PROGRAMS = tests/parity tests/sequence
LDADD = libcollatz.la
TESTS = $(check_PROGRAMS)
