/* Marks the definitions that programs link to. libfabric.map gives each its symbol version. */
#ifndef CORE_EXPORT_H
#define CORE_EXPORT_H

#define CORE_EXPORT __attribute__((visibility("default")))

#endif
