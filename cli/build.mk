bin_PROGRAMS += cli/distspawn
cli_distspawn_SOURCES = cli/cli.h cli/main.c cli/plan.c cli/plan_svg.c cli/plan_svg.h
cli_distspawn_LDADD = lib/liblaunch.la
