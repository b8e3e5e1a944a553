# A build that knows nothing of eelrs:
#
#   make CC='eelrs link -- cc'

CFLAGS = -O2 -g
VPATH = ..

collatz: collatz.o
