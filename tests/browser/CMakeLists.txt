# The chat page in headless Chromium. The screenshots go to this folder of the build.

keel_add_test(browser COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest ${CMAKE_CURRENT_SOURCE_DIR}
  BUILDS keel_cli ENVIRONMENT KEEL_BUILD=${PROJECT_BINARY_DIR})
