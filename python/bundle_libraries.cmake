# Copies the small libraries that `keel_binaries` need into the wheel. The C and C++ runtimes, OpenSSL and zlib
# are the system's. So are gRPC and Open MPI, without which only their own features are missing.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${keel_binaries} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_INCLUDE_REGEXES "^lib(fmt|pcre2|utf8proc)" PRE_EXCLUDE_REGEXES ".")
foreach(library ${libraries})
  # A wheel cannot hold links, so the file itself takes the name under which it is loaded.
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} contents)
  file(INSTALL ${contents} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name})
endforeach()
