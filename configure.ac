dnl The package version is the API version, because that is what pkg-config's callers compare.
AC_INIT([Weft], [2.6.0], [], [weft])
AC_PREREQ([2.69])
AC_CONFIG_SRCDIR([src/core/libfabric.map])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl The loader prefers /usr/local/lib to the system's libfabric, which is for the user to choose.
AC_PREFIX_DEFAULT([/opt/weft])

AC_PROG_CC
AC_CHECK_TOOL([AR], [ar], [ar])
AC_CHECK_TOOL([OBJCOPY], [objcopy], [objcopy])
AC_PROG_RANLIB
AC_PROG_LN_S
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg.m4 is missing; install pkg-config])])
PKG_PROG_PKG_CONFIG

dnl The tests measure the heap. Before glibc 2.33 only the form with narrower fields exists.
AC_CHECK_FUNC([mallinfo2], [], [CPPFLAGS="$CPPFLAGS -Dmallinfo2=mallinfo"])
AC_SEARCH_LIBS([timer_create], [rt])
dnl The engine loads device drivers. Before glibc 2.34, dlopen has a library of its own.
AC_SEARCH_LIBS([dlopen], [dl])

WEFT_COMPILER_OPTIONS
WEFT_RELOCATION

dnl WEFT_DEPENDENCY(NAME, pkg-config module, Debian package)
dnl libibverbs 1.13 came with rdma-core 35, and added ibv_is_fork_initialized.
WEFT_DEPENDENCY([ibverbs], [libibverbs >= 1.13], [libibverbs-dev, rdma-core 35 or later])
WEFT_DEPENDENCY([rdmacm], [librdmacm], [librdmacm-dev])
WEFT_DEPENDENCY([hwloc], [hwloc >= 2.1], [libhwloc-dev])
WEFT_DEPENDENCY([numa], [numa], [libnuma-dev])
WEFT_DEPENDENCY([uv], [libuv], [libuv1-dev])
WEFT_DEPENDENCY([cmocka], [cmocka], [libcmocka-dev])

dnl One line per provider: WEFT_PROVIDER(NAME, yes or dl by default, dependencies). For example
dnl   WEFT_PROVIDER([tcp], [yes])
dnl   WEFT_PROVIDER([verbs], [dl], [ibverbs rdmacm hwloc numa])
dnl Makefile.am says what else a new provider needs.

WEFT_PROVIDER([shm], [yes])
WEFT_PROVIDER([tcp], [yes])
WEFT_PROVIDER([udp], [yes])
WEFT_PROVIDER([lnx], [yes])
WEFT_PROVIDER([opx], [dl], [hwloc numa])

WEFT_PROVIDER([verbs], [dl], [ibverbs rdmacm hwloc numa])
WEFT_PROVIDERS_DONE

AC_CONFIG_FILES([Makefile libfabric.pc])
AC_CONFIG_FILES([util/weft-run], [chmod +x util/weft-run])
AC_OUTPUT
WEFT_SUMMARY
