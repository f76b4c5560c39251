dnl Optional dependencies, the providers that need them, and the summary.

dnl WEFT_DEPENDENCY(name, module, package)
dnl Gives the conditional HAVE_NAME and the variables NAME_CFLAGS and NAME_LIBS, which the user
dnl can override. The dependency is linked as pkg-config describes it, whatever our options are.
AC_DEFUN([WEFT_DEPENDENCY], [
PKG_CHECK_MODULES(m4_toupper([$1]), [$2], [weft_have_$1=yes], [weft_have_$1=no])
AM_CONDITIONAL([HAVE_]m4_toupper([$1]), [test "$weft_have_$1" = yes])
weft_package_$1="$2 ($3)"
AC_SUBST([DEPENDENCY_CFLAGS], ["$DEPENDENCY_CFLAGS $m4_toupper([$1])_CFLAGS"])
])

dnl WEFT_PROVIDER(name, default, dependencies)
dnl Gives --enable-name=yes|dl|no and the conditional HAVE_NAME. A provider whose dependency is
dnl missing is left out, unless the user asked for it: that is an error.
AC_DEFUN([WEFT_PROVIDER], [
AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1=yes|dl|no],
	[$1 provider: built in, a plug-in, or left out (default: $2)])])
weft_missing= weft_libs= weft_why="disabled on the command line"
m4_foreach_w([dependency], [$3], [
weft_libs="$weft_libs $m4_toupper(dependency)_LIBS"
test "$weft_have_[]dependency" = yes ||
	weft_missing="${weft_missing:+$weft_missing, }$weft_package_[]dependency"
])
weft_mode=${enable_$1:-$2}
AS_CASE([$weft_mode], [yes|dl|no], [],
	[AC_MSG_ERROR([--enable-$1 takes yes, dl or no, not "$weft_mode"])])
AS_IF([test -n "$weft_missing" && test "$weft_mode" != no], [
	AS_IF([test -n "$enable_$1"], [AC_MSG_ERROR([the $1 provider needs $weft_missing])])
	weft_mode=no weft_why="needs $weft_missing"
])
AS_CASE([$weft_mode],
	[yes], [weft_builtin="$weft_builtin $1" BUILTIN_LIBS="$BUILTIN_LIBS$weft_libs"
		weft_table="$weft_table X($1)"],
	[dl], [PLUGIN_PROVIDERS="$PLUGIN_PROVIDERS $1"],
	[weft_off="$weft_off$as_nl  off:       $1: $weft_why"])
test "$weft_mode" = no || PROVIDER_LIBS="$PROVIDER_LIBS$weft_libs"
AM_CONDITIONAL([HAVE_]m4_toupper([$1]), [test "$weft_mode" != no])
])

dnl WEFT_PROVIDERS_DONE: follows the last WEFT_PROVIDER.
AC_DEFUN([WEFT_PROVIDERS_DONE], [
AC_SUBST([BUILTIN_LIBS])
AC_SUBST([PROVIDER_LIBS])
AC_SUBST([PLUGIN_PROVIDERS])
AC_DEFINE_UNQUOTED([BUILTIN_PROVIDERS(X)], [$weft_table],
	[Applies X to the name of each built-in provider.])
])

AC_DEFUN([WEFT_SUMMARY], [
weft_say() { test "$[]1" = yes && echo found || echo "missing $[]2"; }
cat <<END

$PACKAGE_STRING will be installed in $prefix
  built in: ${weft_builtin:- none}
  plug-ins: ${PLUGIN_PROVIDERS:- none}$weft_off
  for tools: libuv $(weft_say $weft_have_uv "(libuv1-dev)"), hwloc $(weft_say $weft_have_hwloc "(libhwloc-dev, 2.1 or later)")
  for tests: cmocka $(weft_say $weft_have_cmocka "(libcmocka-dev)")
  options:   assertions $enable_debug, static library $enable_static, run paths $enable_rpath
END
])
