EXTRA_DIST += plugin/distspawn.map

if WITH_SLURM
plugindir = $(libdir)/slurm
noinst_LTLIBRARIES += plugin/distspawn.la
plugin_distspawn_la_SOURCES = \
	plugin/hooks.c plugin/handover.h \
	plugin/board.c plugin/board.h \
	plugin/channel.c plugin/channel.h \
	plugin/choice.c plugin/choice.h \
	plugin/client.c plugin/client.h \
	plugin/command_line.c plugin/command_line.h \
	plugin/controller.c plugin/controller.h \
	plugin/leader.c plugin/leader.h plugin/leader_network.c \
	plugin/master.c plugin/master.h \
	plugin/srun.c plugin/srun.h \
	plugin/stepd.c plugin/stepd.h \
	plugin/task.c plugin/task.h \
	plugin/task_env.c plugin/task_env.h
plugin_distspawn_la_LIBADD = lib/liblaunch.la
plugin_distspawn_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -Wl,-z,nodelete \
	-rpath $(plugindir) -Wl,--version-script=$(srcdir)/plugin/distspawn.map
EXTRA_plugin_distspawn_la_DEPENDENCIES = plugin/distspawn.map

# By hand, as libtool would put its .la file beside Slurm's plugins.
install-exec-local: plugin/distspawn.la
	$(MKDIR_P) '$(DESTDIR)$(plugindir)'
	$(INSTALL_PROGRAM) plugin/.libs/distspawn.so '$(DESTDIR)$(plugindir)'

uninstall-local:
	rm -f '$(DESTDIR)$(plugindir)/distspawn.so'
endif
