find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

add_test(NAME tools
  COMMAND Python3::Interpreter -B -m unittest discover --start-directory ${CMAKE_CURRENT_SOURCE_DIR}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(tools PROPERTIES LABELS tools TIMEOUT 300)
