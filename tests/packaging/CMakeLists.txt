# Keel as its users get it: installed, packaged, and from Python.

# The tests build these against an installed tree. Here they only tell clang-tidy how they are compiled.
enable_language(C)
foreach(source c/generate.c cpp/two_devices.cpp)
  cmake_path(GET source STEM name)
  add_executable(keel_${name}_example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/${source})
  target_link_libraries(keel_${name}_example PRIVATE keel::keel)
endforeach()

# The system's Python has the system's NumPy, PyTorch, jinja2 and pytest.
find_program(KEEL_SYSTEM_PYTHON python3 HINTS /usr/bin REQUIRED)
# With the same compiler and flags, ccache already has most of a wheel.
keel_add_test(packages
  COMMAND ${KEEL_SYSTEM_PYTHON} -B -m pytest -q -ra --tb=short -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}
  ENVIRONMENT KEEL_BUILD=${PROJECT_BINARY_DIR} CXX=${CMAKE_CXX_COMPILER} CMAKE_ARGS=-DKEEL_WERROR=${KEEL_WERROR})
set_tests_properties(packages PROPERTIES TIMEOUT 3600 COST 1000 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
