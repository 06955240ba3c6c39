dist_pkgdata_SCRIPTS = contrib/private-cluster
EXTRA_DIST += contrib/quickstart contrib/examples/ddp.py contrib/examples/ddp.sbatch \
	contrib/examples/ddp2.sbatch

noinst_PROGRAMS += contrib/examples/hello contrib/examples/ddp2
contrib_examples_hello_LDADD = lib/libdistspawn.la
contrib_examples_hello_LDFLAGS = $(uninstalled)
contrib_examples_ddp2_CPPFLAGS = $(AM_CPPFLAGS)
contrib_examples_ddp2_LDADD = lib/libdistspawn.la
contrib_examples_ddp2_LDFLAGS = $(uninstalled)
if WITH_NCCL
contrib_examples_ddp2_CPPFLAGS += -DWITH_NCCL
contrib_examples_ddp2_LDADD += lib/libdistspawn-nccl.la $(NCCL_LIBS)
endif
