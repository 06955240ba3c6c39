EXTRA_DIST += plugin/distspawn.map

if WITH_SLURM
plugindir = $(libdir)/slurm
noinst_LTLIBRARIES += plugin/distspawn.la
plugin_distspawn_la_SOURCES = \
	plugin/hooks.c \
	plugin/srun.c plugin/srun.h \
	plugin/srun_command_line.c plugin/srun_command_line.h \
	plugin/srun_exec.c plugin/srun_exec.h \
	plugin/srun_master.c plugin/srun_master.h \
	plugin/srun_restart.c plugin/srun_restart.h \
	plugin/srun_sbatch.c plugin/srun_sbatch.h \
	plugin/srun_server.c plugin/srun_server.h \
	plugin/srun_spares.c plugin/srun_spares.h \
	plugin/slurmstepd.c plugin/slurmstepd.h \
	plugin/slurmstepd_exit.c plugin/slurmstepd_exit.h \
	plugin/task.c plugin/task.h \
	plugin/task_leader.c plugin/task_leader.h \
	plugin/task_state.c plugin/task_state.h \
	plugin/task_supervisor.c plugin/task_supervisor.h \
	plugin/common/master.c plugin/common/master.h \
	plugin/common/shared_plan.c plugin/common/shared_plan.h \
	plugin/common/slurm_conf.c plugin/common/slurm_conf.h \
	plugin/common/slurmctld.c plugin/common/slurmctld.h \
	plugin/common/step_env.c plugin/common/step_env.h \
	plugin/task_leader_network.c plugin/task_leader_warnings.c plugin/common/srun_vars.h
plugin_distspawn_la_LIBADD = plugin/libchannel.la lib/liblaunch.la
plugin_distspawn_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -Wl,-z,nodelete \
	-rpath $(plugindir) -Wl,--version-script=$(srcdir)/plugin/distspawn.map
EXTRA_plugin_distspawn_la_DEPENDENCIES = plugin/distspawn.map

# What the plugin and its supervisor share.
noinst_LTLIBRARIES += plugin/libchannel.la
plugin_libchannel_la_SOURCES = \
	plugin/common/channel.c plugin/common/channel.h \
	plugin/common/supervisor_setup.c plugin/common/supervisor_setup.h

noinst_PROGRAMS += plugin/distspawn-supervisor
plugin_distspawn_supervisor_SOURCES = plugin/supervisor_main.c \
	plugin/supervisor_relay.c plugin/supervisor_relay.h
plugin_distspawn_supervisor_LDADD = plugin/libchannel.la lib/libcore.la
plugin_distspawn_supervisor_LDFLAGS = $(AM_LDFLAGS) -all-static

# The plugin looks for the supervisor in its own folder.
all-local: plugin/distspawn.la
	@ln -sf ../distspawn-supervisor plugin/.libs/

# By hand, as libtool would put its .la file beside Slurm's plugins.
install-exec-local: plugin/distspawn.la plugin/distspawn-supervisor
	$(MKDIR_P) '$(DESTDIR)$(plugindir)'
	$(INSTALL_PROGRAM) plugin/.libs/distspawn.so plugin/distspawn-supervisor '$(DESTDIR)$(plugindir)'

uninstall-local:
	rm -f '$(DESTDIR)$(plugindir)/distspawn.so' '$(DESTDIR)$(plugindir)/distspawn-supervisor'
endif
