/*
 * Stands in for the config.h that configure writes, so that scripts/lint needs no build. A macro
 * that the sources take from configure or from a Makefile needs a line here.
 */
#define PACKAGE_NAME "weft"
#define PACKAGE_VERSION "0.0.0"
#define PACKAGE_STRING "weft 0.0.0"
#define BUILTIN_PROVIDERS(X) X(tcp) X(shm)
#define PROVIDER_INI tcp_provider_ini
