#!/bin/sh
# Generates configure and Makefile.in in a git checkout. A release tarball has them already.
set -e
cd "$(dirname "$0")"
command -v autoreconf >/dev/null || {
	echo "autogen.sh: autoreconf is missing; install autoconf, automake and pkg-config" >&2
	exit 1
}
exec autoreconf --install
