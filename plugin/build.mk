EXTRA_DIST += plugin/distspawn.map

if WITH_SLURM
plugindir = $(libdir)/slurm
noinst_LTLIBRARIES += plugin/distspawn.la
plugin_distspawn_la_SOURCES = \
	plugin/hooks.c \
	plugin/srun.c plugin/srun.h \
	plugin/srun_command_line.c plugin/srun_command_line.h \
	plugin/srun_master.c plugin/srun_master.h \
	plugin/srun_sbatch.c plugin/srun_sbatch.h \
	plugin/slurmstepd.c plugin/slurmstepd.h \
	plugin/task.c plugin/task.h \
	plugin/task_leader.c plugin/task_leader.h \
	plugin/task_state.c plugin/task_state.h \
	plugin/common/channel.c plugin/common/channel.h \
	plugin/common/master.c plugin/common/master.h \
	plugin/common/shared_plan.c plugin/common/shared_plan.h \
	plugin/common/slurmctld.c plugin/common/slurmctld.h \
	plugin/common/step_env.c plugin/common/step_env.h \
	plugin/task_leader_network.c plugin/common/srun_vars.h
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
