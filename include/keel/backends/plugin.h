#pragma once

#include "keel/base/version.h"
#include "keel/device/backend.h"

/// Makes a shared library a plug-in. Write it once, outside any namespace, with a backend::Driver that
/// has a default constructor:
///
///     KEEL_PLUGIN(MyDriver);
///
/// The stamp goes in an ELF note, which Keel reads from the file before it loads it. So no code runs
/// from a plug-in that was built for another version or another C++ library.
#define KEEL_PLUGIN(DriverClass)                                                                   \
  extern "C" __attribute__((visibility("default"))) const ::keel::backend::Driver* keel_driver() { \
    static const DriverClass kDriver;                                                              \
    return &kDriver;                                                                               \
  }                                                                                                \
  asm(".pushsection .note.keel, \"a\", %note\n"                                                    \
      ".balign 4\n"                                                                                \
      ".long 5, 2f - 1f, 1\n"                                                                      \
      ".asciz \"Keel\"\n"                                                                          \
      ".balign 4\n"                                                                                \
      "1: .ascii \"" KEEL_PLUGIN_STAMP                                                             \
      "\"\n"                                                                                       \
      "2: .balign 4\n"                                                                             \
      ".popsection")

/// The stamp: Keel's version and the C++ standard library. Both must be the same in libkeel and in a plug-in,
/// since the two share C++ objects.
#define KEEL_PLUGIN_STAMP KEEL_VERSION " with " KEEL_CXX_LIBRARY

#if defined(_LIBCPP_VERSION)
#define KEEL_CXX_LIBRARY "libc++"
#elif defined(_GLIBCXX_DEBUG)
#define KEEL_CXX_LIBRARY "libstdc++ in debug mode"
#elif !_GLIBCXX_USE_CXX11_ABI
#define KEEL_CXX_LIBRARY "libstdc++'s old ABI"
#else
#define KEEL_CXX_LIBRARY "libstdc++"
#endif
