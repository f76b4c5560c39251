# The same split as in debian/. From a release: rpmbuild -tb weft-VERSION.tar.gz
# Everything goes under a prefix of its own, so that installing Weft replaces nothing.
%global weft_prefix /usr/lib/weft

# The library is private: it must not satisfy other packages' need of libfabric, and our own
# packages must not pull in the distribution's.
%global __provides_exclude_from ^%{weft_prefix}/
%global __requires_exclude ^libfabric[.]so

%bcond_without check

Name:           weft
Version:        2.6.0
Release:        1%{?dist}
Summary:        Implementation of the libfabric (OFI) API
License:        BSD-2-Clause
Source0:        weft-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(hwloc) >= 2.1
BuildRequires:  pkgconfig(libibverbs) >= 1.13
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  pkgconfig(libuv)
BuildRequires:  pkgconfig(numa)
%if %{with check}
BuildRequires:  iproute
BuildRequires:  pkgconfig(cmocka)
BuildRequires:  python3
%endif
Recommends:     weft-tools

%description
Weft is a binary replacement for libfabric.so.1, with providers for shared
memory, TCP and UDP built in. It is installed under %{weft_prefix}, beside the
system's libfabric; "weft-run COMMAND" runs one program on it.

%package rdma
Summary:        Weft's plug-ins for RDMA
Requires:       weft%{?_isa} = %{version}-%{release}

%description rdma
The providers for InfiniBand, RoCE and Omni-Path.

%package tools
Summary:        Weft's tools
Requires:       weft%{?_isa} = %{version}-%{release}

%description tools
fi_info and the other commands, in %{weft_prefix}/bin. Run them as
"weft-run fi_info".

%package devel
Summary:        Weft's development files
Requires:       weft%{?_isa} = %{version}-%{release}

%description devel
Headers, the static library, the manual and examples. Point PKG_CONFIG_PATH
at %{weft_prefix}/lib/pkgconfig to build with them.

%package default
Summary:        Weft as the system's libfabric
BuildArch:      noarch
Requires:       weft

%description default
Puts Weft ahead of any other libfabric.so.1 in the loader's search path.
Removing this package undoes that.

%prep
%setup -q

%build
%{?set_build_flags}
./configure --prefix=%{weft_prefix} --docdir=%{_docdir}/weft --enable-verbs=dl --enable-opx=dl
%make_build

%install
%make_install
install -d %{buildroot}%{_bindir}
ln -sr %{buildroot}%{weft_prefix}/bin/weft-run %{buildroot}%{_bindir}/weft-run
install -D -m 644 debian/00-weft.conf %{buildroot}%{_sysconfdir}/ld.so.conf.d/00-weft.conf

%if %{with check}
%check
%make_build check
%endif

%post default -p /sbin/ldconfig

%postun default -p /sbin/ldconfig

%files
%license LICENSE
%dir %{weft_prefix}
%dir %{weft_prefix}/bin
%dir %{weft_prefix}/lib
%{_bindir}/weft-run
%{weft_prefix}/bin/weft-run
%{weft_prefix}/lib/libfabric.so.1

%files rdma
%{weft_prefix}/lib/libfabric

%files tools
%{weft_prefix}/bin/fi_*

%files devel
%{weft_prefix}/include
%{weft_prefix}/lib/libfabric.a
%{weft_prefix}/lib/libfabric.so
%{weft_prefix}/lib/pkgconfig
%{weft_prefix}/share
%{_docdir}/weft

%files default
%config %{_sysconfdir}/ld.so.conf.d/00-weft.conf
