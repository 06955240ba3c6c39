# What the plugin, the command and the library share.
noinst_LTLIBRARIES += lib/liblaunch.la
lib_liblaunch_la_SOURCES = \
	lib/base/clock.h lib/base/futex.h lib/base/macros.h \
	lib/base/env.c lib/base/env.h \
	lib/base/error.c lib/base/error.h \
	lib/base/idset.c lib/base/idset.h \
	lib/base/lobby.c lib/base/lobby.h \
	lib/base/socket.c lib/base/socket.h \
	lib/base/text.c lib/base/text.h \
	lib/launch/bind.c lib/launch/bind.h \
	lib/launch/deal.c lib/launch/deal.h \
	lib/launch/driver.c lib/launch/driver.h \
	lib/launch/exit.h lib/launch/export.c lib/launch/export.h \
	lib/launch/local.c lib/launch/local.h \
	lib/launch/machine.c lib/launch/machine.h lib/launch/topology.c \
	lib/launch/network.c lib/launch/network.h \
	lib/launch/options.c lib/launch/options.h \
	lib/launch/plan.c lib/launch/plan.h \
	lib/launch/port.c lib/launch/port.h \
	lib/launch/supplied.c lib/launch/supplied.h \
	lib/launch/visible.c lib/launch/visible.h
lib_liblaunch_la_LIBADD = $(HWLOC_LIBS) $(NUMA_LIBS)

# What distspawn run and distspawn_spawn share.
noinst_LTLIBRARIES += lib/libspawn.la
lib_libspawn_la_SOURCES = \
	lib/spawn/arguments.c lib/spawn/arguments.h \
	lib/spawn/crew.c lib/spawn/crew.h \
	lib/spawn/family.c lib/spawn/family.h \
	lib/spawn/fleet.c lib/spawn/fleet.h lib/spawn/fleet_meet.c \
	lib/spawn/hostlist.c lib/spawn/hostlist.h \
	lib/spawn/keeper.c lib/spawn/keeper.h \
	lib/spawn/site.c lib/spawn/site.h
lib_libspawn_la_LIBADD = lib/liblaunch.la

# The whole library with its symbols in view, which unit tests need.
noinst_LTLIBRARIES += lib/libjob.la
lib_libjob_la_SOURCES = \
	lib/collective.c lib/failure.c lib/init.c lib/job.h lib/private.h lib/query.c \
	lib/spawn/spawn.c \
	lib/boot/boot.h \
	lib/boot/place.c lib/boot/place.h lib/boot/settings.c \
	lib/boot/roster.c lib/boot/roster.h \
	lib/boot/signpost.c lib/boot/signpost.h \
	lib/boot/tcp.c lib/boot/tcp.h lib/boot/tcp_serve.c \
	lib/reduce/across.c lib/reduce/across.h lib/reduce/across_copy.c lib/reduce/across_doubling.c \
	lib/reduce/across_halving.c lib/reduce/across_ring.c lib/reduce/cube.h \
	lib/reduce/call.c lib/reduce/call.h \
	lib/reduce/fold.c lib/reduce/fold.h lib/reduce/fold_dispatch.h lib/reduce/fold_vector.c \
	lib/reduce/simd.h \
	lib/reduce/net.h \
	lib/reduce/node.c lib/reduce/node.h lib/reduce/node_memory.c \
	lib/reduce/reduction.h lib/reduce/reduce_between.c lib/reduce/reduce_within.c \
	lib/reduce/team.h lib/reduce/team_copy.c lib/reduce/team_reduce.c
lib_libjob_la_LIBADD = lib/libspawn.la

if WITH_PMIX
lib_libjob_la_SOURCES += lib/boot/pmix.c
lib_libjob_la_LIBADD += $(PMIX_LIBS)
else
lib_libjob_la_SOURCES += lib/boot/pmix_absent.c
endif

if WITH_UCX
lib_libjob_la_SOURCES += lib/reduce/net.c lib/reduce/ucx.c lib/reduce/ucx.h
else
lib_libjob_la_SOURCES += lib/reduce/net_absent.c
endif

include_HEADERS = include/distspawn.h
pkgconfig_DATA = lib/distspawn.pc
EXTRA_DIST += lib/libdistspawn.map lib/gpu/libdistspawn-nccl.map

lib_LTLIBRARIES += lib/libdistspawn.la
lib_libdistspawn_la_SOURCES =
lib_libdistspawn_la_LIBADD = lib/libjob.la
lib_libdistspawn_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 \
	-Wl,--version-script=$(srcdir)/lib/libdistspawn.map
EXTRA_lib_libdistspawn_la_DEPENDENCIES = lib/libdistspawn.map

if WITH_NCCL
include_HEADERS += include/distspawn_nccl.h
pkgconfig_DATA += lib/gpu/distspawn-nccl.pc

lib_LTLIBRARIES += lib/libdistspawn-nccl.la
lib_libdistspawn_nccl_la_SOURCES = lib/gpu/census.c lib/gpu/collective.c lib/gpu/comms.c \
	lib/gpu/group.c lib/gpu/group.h lib/gpu/member.c lib/gpu/probe.c lib/gpu/probe.h \
	lib/gpu/staging.c lib/gpu/unique_id.c lib/gpu/watchdog.c
lib_libdistspawn_nccl_la_LIBADD = lib/libdistspawn.la $(NCCL_LIBS) $(NUMA_LIBS)
# It is never unloaded, since a watchdog thread may outlive its handle.
lib_libdistspawn_nccl_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/lib/gpu/libdistspawn-nccl.map
EXTRA_lib_libdistspawn_nccl_la_DEPENDENCIES = lib/gpu/libdistspawn-nccl.map
endif
