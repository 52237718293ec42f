# Debian's cross compiler, with the s390x packages that scripts/common.sh unpacks in KEEL_S390X_ROOT.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR s390x)
set(CMAKE_CXX_COMPILER s390x-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES KEEL_S390X_ROOT)

set(CMAKE_FIND_ROOT_PATH ${KEEL_S390X_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(libraries ${KEEL_S390X_ROOT}/usr/lib/s390x-linux-gnu)
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${KEEL_S390X_ROOT})

set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${KEEL_S390X_ROOT}/usr/include ${KEEL_S390X_ROOT}/usr/include/s390x-linux-gnu)
# The old kind of search path also serves the libraries' own dependencies.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-Wl,--disable-new-dtags,-rpath,${libraries}:${KEEL_S390X_ROOT}/lib/s390x-linux-gnu")
endforeach()
