# Builds the examples against an installed library. Copy this directory anywhere, and run
#
#   PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make
#   ./tagged shm
#   FI_PROVIDER_PATH=$PWD ./tagged example

CFLAGS ?= -O2 -Wall
FABRIC_CFLAGS := $(shell pkg-config --cflags libfabric)
FABRIC_LIBS := $(shell pkg-config --libs libfabric)
FABRIC_LIBDIR := $(shell pkg-config --variable=libdir libfabric)

all: tagged libexample-fi.so

tagged: tagged.c
	$(CC) $(CFLAGS) $(FABRIC_CFLAGS) -o $@ $< $(LDFLAGS) $(FABRIC_LIBS) -Wl,-rpath,$(FABRIC_LIBDIR)

# A plug-in needs no run path: the library that loads it is already there.
libexample-fi.so: provider/provider.c provider/endpoint.c provider/example.h
	$(CC) $(CFLAGS) $(FABRIC_CFLAGS) -shared -fPIC -fvisibility=hidden -o $@ $(filter %.c,$^) \
		$(LDFLAGS) $(FABRIC_LIBS)

clean:
	rm -f tagged libexample-fi.so

.PHONY: all clean
