# One non-recursive build, for GNU make and without libtool. Every source is compiled once, as
# position-independent code, into a plain archive. The build tree's lib/ has the layout of the
# installed one, so the programs built here run in place, with no wrapper script, and
# LD_LIBRARY_PATH or LD_PRELOAD can put another libfabric.so.1 under them.
#
# Each part has a fragment, included below, that appends to these variables:
#
#   A tool in util/             bin_PROGRAMS += util/NAME
#                               util_NAME_LDADD = $(libfabric) $(UV_LIBS)
#                               util_NAME_LDFLAGS = $(tool_ldflags)
#   A test of the public API    check_PROGRAMS += fabtests/DIR/NAME (and TESTS +=)
#                               fabtests_DIR_NAME_LDADD = $(libfabric) $(CMOCKA_LIBS)
#                               fabtests_DIR_NAME_LDFLAGS = $(test_ldflags)
#   A test of the internals     fabtests_DIR_NAME_LDADD = $(internals) $(CMOCKA_LIBS)
#   A provider, or code that    noinst_LIBRARIES += prov/NAME/libNAME.a
#   several providers share     provider_archives += prov/NAME/libNAME.a
#                               prov_NAME_libNAME_a_SOURCES = its .c and .h files
#
# A provider also has a WEFT_PROVIDER line in configure.ac, and defines
# struct fi_provider *NAME_provider_ini(void). The rules in src/core/ then build it in or make it
# a plug-in. Each link sees all the provider archives and takes only what it calls, so one provider
# may use another's code. Only a fragment that needs more than libc stands inside a conditional:
# HAVE_VERBS, HAVE_OPX, HAVE_HWLOC, HAVE_NUMA, HAVE_UV or HAVE_CMOCKA.

AM_CPPFLAGS = -D_GNU_SOURCE $(DEBUG_CPPFLAGS) \
	-I$(srcdir)/include -I$(srcdir)/src -I$(srcdir)/prov $(DEPENDENCY_CFLAGS)
# Under strict aliasing, gcc 12 hoists loads out of loops that unlink from an intrusive list.
AM_CFLAGS = -std=c11 -pthread -fPIC -fvisibility=hidden -fno-plt -fno-strict-aliasing \
	-ffunction-sections -fdata-sections \
	-Wall -Wextra -Wmissing-prototypes -Wstrict-prototypes -Wno-unused-parameter $(WERROR_CFLAGS)
AM_LDFLAGS = -Wl,--gc-sections -Wl,--as-needed
ARFLAGS = cr

libfabric = lib/libfabric.so.1
internal_archives = $(provider_archives) src/libengine.a
internals = $(GROUP_BEGIN) src/core/libcore.a $(internal_archives) $(GROUP_END) \
	$(PROVIDER_LIBS) -ldl

# New tags make a run path DT_RUNPATH, which LD_LIBRARY_PATH overrides.
runpath = -Wl,--enable-new-dtags -Wl,-rpath,
test_ldflags = $(AM_LDFLAGS) $(runpath)'$(abs_builddir)/lib'
tool_ldflags = $(AM_LDFLAGS)
if ENABLE_RPATH
tool_ldflags += $(runpath)'$$ORIGIN/$(BIN_TO_LIB)'
endif

# Without run paths, or with an unusual libdir, the tools would find the system's library.
AM_TESTS_ENVIRONMENT = \
	export LD_LIBRARY_PATH='$(abs_builddir)/lib'$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}; \
	export top_srcdir='$(abs_srcdir)' top_builddir='$(abs_builddir)';

# A release holds every committed file, also those that no rule here names.
dist-hook:
	if test -e '$(srcdir)/.git'; then \
		git -C '$(srcdir)' ls-files -z | tar -C '$(srcdir)' --null -T - -cf - | \
			tar -C '$(distdir)' --skip-old-files -xf -; \
	fi

bin_PROGRAMS =
bin_SCRIPTS =
check_LIBRARIES =
check_PROGRAMS =
dist_check_SCRIPTS =
noinst_HEADERS =
noinst_LIBRARIES =
noinst_PROGRAMS =
provider_archives =
CLEANFILES =
EXTRA_DIST = LICENSE autogen.sh
# The long tests start first, so that none is left running alone at the end.
long_tests =
TESTS = $(long_tests)

include include/Makefile.include
include src/Makefile.include
include src/core/Makefile.include
include fabtests/unit/Makefile.include
include fabtests/abi/Makefile.include
include util/Makefile.include
include prov/inet/Makefile.include
include fabtests/core/Makefile.include
include man/Makefile.include
include fabtests/tools/Makefile.include
include prov/placement/Makefile.include
include examples/Makefile.include
include fabtests/launcher/Makefile.include
include fabtests/suite/Makefile.include
include fabtests/cuda/Makefile.include
include fabtests/faults/Makefile.include
include fabtests/systems/Makefile.include
include prov/udp/Makefile.include
include prov/shm/Makefile.include
include fabtests/shm/Makefile.include
include prov/tcp/Makefile.include
include fabtests/tcp/Makefile.include
include prov/lnx/Makefile.include
include fabtests/lnx/Makefile.include
include fabtests/scale/Makefile.include
include fabtests/fuzz/Makefile.include
include fabtests/udp/Makefile.include
include prov/opx/Makefile.include
include fabtests/hfi1/Makefile.include
include prov/verbs/Makefile.include
include fabtests/verbs/Makefile.include
include fabtests/counts/Makefile.include
