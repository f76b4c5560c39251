# shellcheck shell=bash
# The builds that the packaging checks share. Each need_* makes its result in $work unless it is
# there already. Source scripts/lib/common.sh first.
# shellcheck disable=SC2154 # The caller sets root and work.

jobs=-j$(nproc)

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
	"$@" >"$work/last.out" 2>&1 && return
	tail -n 60 "$work/last.out" >&2
	die "failed: $*"
}

# once NAME: runs make_NAME in a new directory, $work/NAME.
once() {
	[[ ! -e $work/$1/.made ]] || return 0
	rm -rf "${work:?}/$1"
	mkdir "$work/$1"
	(cd "$work/$1" && "make_$1")
	touch "$work/$1/.made"
}

make_source() {
	git -c advice.detachedHead=false clone -q "$root" .
	quietly ./autogen.sh
}

# The default configuration, in $work/clone/prefix. The limit is two minutes on two cores.
make_clone() {
	../source/configure -q --prefix="$PWD/prefix" --enable-werror CC=gcc \
		CFLAGS="-O2 -g -flto=auto"
	CCACHE_DISABLE=1 "$root/fabtests/packaging/measure.py" 240 512 make -s "$jobs" V=0 AM_V_CC=@
	quietly make install
}

need_clone() {
	once source
	once clone
}

make_release() {
	quietly ../source/configure
	quietly make dist
}

# unpack: the tarball's files, into the current directory.
unpack() {
	once source
	once release
	tar -xf "$work"/release/weft-*.tar.gz --strip-components=1
}

# Built in its source tree, staged, and then moved to $work/tarball/moved.
make_tarball() {
	unpack
	quietly ./configure --prefix=/nowhere/weft --enable-shm=dl --enable-tcp=dl CFLAGS=-O0
	quietly make "$jobs"
	quietly make install DESTDIR="$PWD/stage"
	cp -a stage/nowhere/weft moved
}

need_tarball() {
	once tarball
}

# The example program as a vendor would have built it years ago: tied by an RPATH to the
# distribution's library, and importing that one's symbol versions.
make_old() {
	local library

	library=$(dpkg-query -L libfabric1 | grep '/libfabric\.so\.1$')
	cc -I"$root/include" -o tagged "$root/examples/tagged.c" "$library" \
		-Wl,--disable-new-dtags,-rpath,"${library%/*}"
}

need_old() {
	once old
}
