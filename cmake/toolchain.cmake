# Compiler settings shared by every target.

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_SANITIZE "-O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
set(CMAKE_CXX_FLAGS_EMULATED "-Og -Wno-maybe-uninitialized") # Quick to compile, and bearable under qemu.

# Most of a file's compile time goes on the standard library, which a batch of files pays for once. So
# the names that are local to a file must be unique in its folder. Lint compiles each file alone.
set(CMAKE_UNITY_BUILD ${KEEL_UNITY_BUILD})

find_program(KEEL_CCACHE ccache)
if(KEEL_CCACHE)
  # Relative paths let two clones of the project share cached objects.
  set(KEEL_CCACHE_COMMAND env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${KEEL_CCACHE})
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${KEEL_CCACHE_COMMAND})
  endif()
endif()
# A unity batch includes its files by their absolute paths, which must not reach __FILE__.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

add_compile_options(
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wimplicit-fallthrough -Wno-missing-field-initializers
  # Results must not depend on where the compiler chooses to fuse a multiply with an add.
  -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC bug 105329: fires inside std::string.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND KEEL_UNITY_BUILD)
  add_compile_options(-Wno-subobject-linkage) # Takes each file of a batch for a header.
endif()
if(KEEL_WERROR)
  add_compile_options(-Werror)
endif()

if(KEEL_SANITIZE)
  add_compile_options(-fsanitize=${KEEL_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${KEEL_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    add_compile_options(-Wno-maybe-uninitialized) # Unreliable on instrumented code.
  endif()
endif()
