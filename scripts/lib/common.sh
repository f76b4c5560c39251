# shellcheck shell=bash
# What the scripts share: where the checkout is, messages, and installing Debian packages.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scripts=$root/scripts
# shellcheck disable=SC2034 # Read by the scripts that source this file.
readonly root scripts

# Debian keeps ip(8) and ldconfig out of an ordinary user's path.
PATH=$PATH:/usr/sbin:/sbin

say() {
	echo "${0##*/}: $*" >&2
}

die() {
	say "$@"
	exit 1
}

# Prints the comment that opens the running script.
show_help() {
	sed -n '2,${/^#/!q; s/^# \?//p}' "$0"
}

usage() {
	show_help >&2
	exit 2
}

# need_packages NAME...: installs those that are missing, and says which.
need_packages() {
	local name missing=() as_root=()

	if ! command -v dpkg-query >/dev/null; then
		say "this is not Debian or Ubuntu; assuming that the like of these is installed: $*"
		return
	fi
	for name; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
			missing+=("$name")
	done
	((${#missing[@]})) || return 0

	if ((EUID != 0)); then
		command -v sudo >/dev/null ||
			die "packages are missing; as root, run: apt-get install ${missing[*]}"
		as_root=(sudo)
	fi
	say "installing missing packages: ${missing[*]}"
	"${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; using the old lists"
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
		--no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null ||
		die "could not install packages; as root, run: apt-get install ${missing[*]}"
}

# What every build needs.
# shellcheck disable=SC2034
readonly build_packages=(gcc make libc6-dev autoconf automake pkg-config iproute2 nftables python3
	libcmocka-dev libuv1-dev libhwloc-dev libnuma-dev libibverbs-dev librdmacm-dev)
