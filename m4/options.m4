dnl Compiler and linker options that apply to the whole tree.

dnl WEFT_COMPILER_OPTIONS: --enable-debug, --enable-werror and --disable-static.
AC_DEFUN([WEFT_COMPILER_OPTIONS], [
AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check assertions])],
	[], [enable_debug=no])
AS_IF([test "$enable_debug" = yes],
	[AC_SUBST([DEBUG_CPPFLAGS], [-DENABLE_DEBUG=1])], [DEBUG_CPPFLAGS=-DNDEBUG])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [stop at a compiler warning])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])

AC_ARG_ENABLE([static], [AS_HELP_STRING([--disable-static], [do not build libfabric.a])],
	[], [enable_static=yes])
AM_CONDITIONAL([ENABLE_STATIC], [test "$enable_static" = yes])

dnl objcopy cannot hide a symbol in LTO bytecode, so gcc's partial link must emit machine code.
AS_CASE(["$CC $CFLAGS"], [*-flto*],
	[AS_IF([$CC -flinker-output=nolto-rel -E - </dev/null >/dev/null 2>&1],
		[AC_SUBST([PARTIAL_LINK_FLAGS], [-flinker-output=nolto-rel])])])

dnl Automake refuses a literal linker flag in LDADD, where these two have to stand.
AC_SUBST([GROUP_BEGIN], [-Wl,--start-group])
AC_SUBST([GROUP_END], [-Wl,--end-group])
])

dnl WEFT_RELOCATION: --disable-rpath, and the relative paths that let an install be moved.
AC_DEFUN([WEFT_RELOCATION], [
AC_ARG_ENABLE([rpath],
	[AS_HELP_STRING([--disable-rpath], [put no $ORIGIN run path in the tools and plug-ins])],
	[], [enable_rpath=yes])
AM_CONDITIONAL([ENABLE_RPATH], [test "$enable_rpath" = yes])

# weft_relative FROM TO: the path between two of the installation's directories.
weft_relative() (
	test "$prefix" = NONE && prefix=$ac_default_prefix
	test "$exec_prefix" = NONE && exec_prefix=$prefix
	eval "from=\"$[]1\" to=\"$[]2\""
	eval "from=\"$from\" to=\"$to\""
	realpath --canonicalize-missing --no-symlinks --relative-to="$from" "$to"
)
AC_SUBST([BIN_TO_LIB], [$(weft_relative "$bindir" "$libdir")])
AC_SUBST([PKGCONFIG_TO_PREFIX], [$(weft_relative "$libdir/pkgconfig" '$prefix')])
AC_SUBST([PREFIX_TO_LIB], [$(weft_relative '$prefix' "$libdir")])
AC_SUBST([PREFIX_TO_INCLUDE], [$(weft_relative '$prefix' "$includedir")])
AS_IF([test "$enable_rpath" = yes],
	[AC_SUBST([PKGCONFIG_PREFIX], ['${pcfiledir}'/$PKGCONFIG_TO_PREFIX])],
	[PKGCONFIG_PREFIX=$(test "$prefix" = NONE && echo "$ac_default_prefix" || echo "$prefix")])
])
