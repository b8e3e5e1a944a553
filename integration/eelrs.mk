# Include this after the default goal. `make app.prof` then makes a copy of the program `app` that profiles itself.
#
#   EELRS        the command
#   EELRSFLAGS   its options, such as --mode paths

EELRS ?= eelrs
EELRSFLAGS ?=

# Each job writes only its own two files, and those in one step, so this is safe under `make -j`.
%.prof: %
	$(EELRS) rewrite --quiet $(EELRSFLAGS) --depfile '$@.d' -o '$@' -- '$<'

# These add the files of --guide and --select. Include those of subdirectories yourself.
-include $(wildcard *.prof.d)
