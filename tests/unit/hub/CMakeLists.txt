find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
find_package(OpenSSL 3 REQUIRED)

keel_add_tests(hub LIBRARIES keel_runtime keel_model_generator PkgConfig::httplib OpenSSL::Crypto
  LABELS parses concurrent)
