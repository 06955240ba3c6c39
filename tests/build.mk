# Programs are linked to run from the build tree as they are, without libtool's wrapper scripts.
uninstalled = $(AM_LDFLAGS) -no-install

check_PROGRAMS += tests/programs/properties tests/bench/allreduce
tests_programs_properties_SOURCES = tests/programs/properties.c tests/programs/expect.h \
	tests/programs/reference.h
tests_programs_properties_LDADD = lib/libdistspawn.la -lm
tests_programs_properties_LDFLAGS = $(uninstalled)
tests_bench_allreduce_LDADD = lib/libdistspawn.la
tests_bench_allreduce_LDFLAGS = $(uninstalled)
